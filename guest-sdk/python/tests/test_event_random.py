from unittest import TestCase
from unittest.mock import patch

from cauce.event_random import EventRandom


class Draws(TestCase):
    def test_they_follow_from_the_event_alone(self) -> None:
        generator = EventRandom()

        def draws(entropy: bytes) -> list[float]:
            generator.forget()
            with patch("os.urandom", return_value=entropy) as urandom:
                drawn = [generator.gauss(), generator.randrange(10**9), generator.random()]
            urandom.assert_called_once()
            return drawn

        first = draws(b"a")
        self.assertNotEqual(draws(b"b"), first)
        self.assertEqual(draws(b"a"), first)
