"""Small git repositories."""

import os
import subprocess


class Repository:
    def __init__(self, folder, clone_of=None, *clone_options):
        self.folder, self._commits = folder, 0
        folder.mkdir(parents=True, exist_ok=True)
        if clone_of:
            self.git("clone", *clone_options, clone_of.folder.as_uri(), ".")
        else:
            self.git("init", "--initial-branch=main")

    def commit_time(self):
        return f"2026-01-01T{self._commits:02}:00:00Z"

    def environment(self):
        when = self.commit_time()
        identity = {
            f"GIT_{who}_{what}": value
            for who in ("AUTHOR", "COMMITTER")
            for what, value in (("NAME", "Tester"), ("EMAIL", "tester@example.test"), ("DATE", when))
        }
        return os.environ | identity | {"GIT_CONFIG_GLOBAL": os.devnull}

    def git(self, *arguments):
        options = {"cwd": self.folder, "env": self.environment(), "capture_output": True, "text": True}
        command = ["git", "-c", "protocol.file.allow=always", *arguments]
        return subprocess.run(command, check=True, **options).stdout.strip()

    def commit(self, name):
        """Adds a file of that name, an hour after the commit before."""
        self._commits += 1
        (self.folder / name).write_text(name)
        self.git("add", name)
        self.git("commit", "--message", name)
        return self.git("rev-parse", "HEAD")
