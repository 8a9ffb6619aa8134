import threading

import zoo
from together import together

threading.Thread(target=threading.Event().wait, daemon=True).start()


def test_race():
    together(zoo.bump, zoo.bump)


def test_innocent():
    pass
