"""`ray start --address ...`, as a program whose first argument is this node's own address.

Ray will not join a cluster while its lookup of a route to the internet is switched off. So the
switch is on in this process alone, where the lookup is replaced, and off in all that it starts.
"""

import os
import sys

if __name__ == "__main__":
    own_address = sys.argv.pop(1)
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "1"
    from ray._private import services
    from ray.scripts import scripts

    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    assert hasattr(services, "node_ip_address_from_perspective"), "Ray has moved its lookup"
    services.node_ip_address_from_perspective = lambda _peer=None: own_address
    scripts.main()
