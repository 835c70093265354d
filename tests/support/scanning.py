"""Runs `gpushim scan --json`, and reads its answer by file name."""

import zipfile
from pathlib import Path

from .process import cli


def wheel(path, members, method=zipfile.ZIP_DEFLATED):
    """Of the package k2 1.24.4."""
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, data in {**members, "k2-1.24.4.dist-info/RECORD": ""}.items():
            archive.writestr(name, data)
    return path


class Scanned:
    def __init__(self, *arguments, **options):
        result = cli("scan", *arguments, "--json", **options)
        assert result.stderr == ""
        self.status = result.status
        self.json = result.json()
        self.findings = self.json["findings"]
        self.files = {Path(file["path"]).name: file for file in self.json["files"]}

    def __repr__(self):
        return repr(self.json)

    def row(self, package):
        """A package's cells in the table."""
        [found] = [each for each in self.json["packages"] if each["package"].split()[0] == package]
        return list(found["verdicts"].values())

    def fleet(self, field):
        return [each[field] for each in self.json["fleet"]]

    def verdicts(self, gpu):
        return {name: file["verdicts"][gpu] for name, file in self.files.items()}

    def of(self, name):
        """One file's verdicts, in the order of --gpu."""
        return list(self.files[name]["verdicts"].values())

    @property
    def said(self):
        """The severity, code and file name of each finding."""
        return [(each["severity"], each["code"], Path(each["details"].get("file", "")).name) for each in self.findings]

    @property
    def loud(self):
        return [finding for finding in self.said if finding[0] != "note"]
