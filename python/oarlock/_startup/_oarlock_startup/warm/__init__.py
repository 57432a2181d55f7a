"""Warm start: import a program's libraries once, and fork its tasks from the result.

The library in src/warm decides what to import and keeps what each import depended on. This package
holds what needs Python's own objects: it reads the program's `leading` imports, makes the imports
under an `observer`, and in each `task` puts the modules back as the program asks for them.
"""
