"""Checks that a service's settings are fit for production. Run: python3 -B tests/test_settings.py SERVICE"""

import json
import sys
import unittest
from pathlib import Path


class ProductionSettings(unittest.TestCase):
    def setUp(self) -> None:
        self.settings = json.loads((Path(__file__).parent.parent / "settings" / f"{sys.argv[1]}.json").read_bytes())

    def test_debugging_is_off(self) -> None:
        self.assertIs(self.settings["debug"], False)

    def test_the_service_survives_the_loss_of_a_replica(self) -> None:
        self.assertGreaterEqual(self.settings["replicas"], 2)

    def test_every_dependency_is_reached_over_tls(self) -> None:
        self.assertEqual([url for url in self.settings["depends_on"] if not url.startswith("https://")], [])


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
