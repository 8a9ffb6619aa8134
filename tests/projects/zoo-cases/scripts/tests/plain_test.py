import zoo
from absl import flags
from absl.testing import absltest, parameterized
from together import together

_LEVEL = flags.DEFINE_integer("level", 0, "Shows that flags are parsed.")


class PlainTest(parameterized.TestCase):
    @parameterized.parameters(1, 2)
    def test_flag(self, _):
        self.assertEqual(_LEVEL.value, 3)
        self.create_tempfile(content="text")

    def test_race(self):
        together(zoo.bump, zoo.bump)

    def test_segfault(self):
        zoo.write_to_null()

    def test_skip(self):
        self.skipTest("not today")

    def test_wrong(self):
        self.assertEqual(1, 2)


if __name__ == "__main__":
    absltest.main()
