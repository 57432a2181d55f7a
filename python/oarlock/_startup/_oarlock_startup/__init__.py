"""What Oarlock runs in a task's interpreter before the program.

The interpreter may be any Python from 3.9 on, and need not have Oarlock installed, so this package
uses only the standard library. Every task pays for the modules outside `warm`, so they import
nothing costly until they have something to say.
"""
