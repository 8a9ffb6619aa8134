import sys

import zoo
from together import together

ACTIONS = {
    "clean": lambda: None,
    "race": lambda: together(zoo.bump, zoo.bump),
    "fail": lambda: sys.exit(1),
    "skip": lambda: sys.exit(77),
    "crash": zoo.write_to_null,
    "hang": zoo.wait_forever,
}
ACTIONS[sys.argv[1]]()
