# This namespace is handed over to the definitions of the caller's own `__main__`.
from oarlock._task.calling import make_the_call

if __name__ == "__main__":
    make_the_call()
