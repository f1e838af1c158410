"""Checks what operators are given against a running sidecar. `.ci/operations` runs this."""

import json
import re
import subprocess
import sys
import unittest
from pathlib import Path

import yaml
from demo import ROOT, SEAWALL, running

CONFIG = ROOT / "config"
HERE = Path(__file__).resolve().parent


def setUpModule():
    global demo
    demo = unittest.enterModuleContext(running())


def run(*command, **options):
    done = subprocess.run(
        command, check=False, cwd=demo.folder, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=600, **options
    )
    if done.returncode:
        raise AssertionError(f"{command[0]} failed:\n{done.stdout}")


def saved(name, text):
    path = demo.folder / name
    path.write_text(text)
    return path


class Monitoring(unittest.TestCase):
    def test_promtool_accepts_the_metrics(self):
        run("promtool", "check", "metrics", input=demo.get("/metrics"))

    def test_alerts_fire_when_they_should(self):
        run("promtool", "check", "rules", CONFIG / "alerts.yml")
        run("promtool", "test", "rules", HERE / "alerts.test.yml")

    def test_the_dashboards_queries_parse(self):
        panels = json.loads((CONFIG / "grafana.json").read_text())["panels"]
        queries = [re.sub(r"\$__\w+", "5m", target["expr"]) for panel in panels for target in panel["targets"]]
        rules = [{"record": f"query{number}", "expr": query} for number, query in enumerate(queries)]
        run("promtool", "check", "rules", saved("panels.yml", yaml.dump({"groups": [{"name": "panels", "rules": rules}]})))

    def test_every_metric_and_outcome_that_is_named_exists(self):
        metrics = demo.get("/metrics")
        for name in ["alerts.yml", "grafana.json"]:
            text = (CONFIG / name).read_text()
            for pattern in [r"\bseawall_\w+", r'outcome=~?\\?"([\w|]+)']:
                with self.subTest(file=name, pattern=pattern):
                    named = set("|".join(re.findall(pattern, text)).split("|"))
                    self.assertEqual(named - set(re.findall(pattern, metrics)), set())


class Examples(unittest.TestCase):
    """Each serves the demo's table, so with the demo's database in place of its own it must pass whole."""

    def check(self, path, **variables):
        run(SEAWALL, "check", "--config", path, env={"SEAWALL_DATABASE__URL": "sqlite://data/shop.db", **variables})

    def test_each_file(self):
        for path in CONFIG.glob("*.toml"):
            with self.subTest(path.name):
                self.check(path)

    def test_the_references_commented_lines(self):
        text = re.sub(r"(?m)^# (?=\[|\w+ = )", "", (CONFIG / "seawall.toml").read_text())
        cert, key = saved("tls.pem", ""), saved("tls.key", "")
        run("openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=a", "-out", cert, "-keyout", key)
        text = text.replace("tls.pem", str(cert)).replace("tls.key", str(key))
        self.check(saved("uncommented.toml", text), SEAWALL_SHARED__URL=demo.shared)

    def test_composes(self):
        self.check(CONFIG / "compose/seawall.toml", SEAWALL_TOKEN="one", SEAWALL_ADMIN__TOKEN="two")

    def test_kubernetes(self):
        settings, _deployment = yaml.safe_load_all((CONFIG / "kubernetes.yaml").read_text())
        self.check(saved("kubernetes.toml", settings["data"]["seawall.toml"]))


class Description(unittest.TestCase):
    def conforms(self, tag, url):
        run(
            *[sys.executable, "-m", "schemathesis.cli", "--config-file", HERE / "schemathesis.toml"],
            *["run", f"{demo.admin}/openapi.json", "--include-tag", tag, "--url", url],
            env={"PYTHONPATH": HERE, "PYTHONDONTWRITEBYTECODE": "1"},
        )

    def test_reads(self):
        self.conforms("reads", demo.reads)

    def test_admin(self):
        self.addCleanup(run, SEAWALL, "degrade", "auto", "--admin-listen", demo.admin, env={})
        self.conforms("admin", demo.admin)
