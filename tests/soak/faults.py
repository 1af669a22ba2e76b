"""Injects one fault after another into a running service. After each, the target must go on by itself."""

import random
import signal
import subprocess
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, contextmanager, suppress

import pymysql

from tests.replicator.service.ledger import WAITING_ALTERS
from tests.soak.processes import StoppedError
from tests.soak.rig import Rig
from tests.soak.traps import Trap
from tests.support import bank
from tests.support.waiting import wait_until

# How often each is drawn. The service's process lives through the first kind, so its use of resources can be watched.
SURVIVED = {"cut_link": 40, "end_connection": 20, "freeze_service": 12, "freeze_server": 10, "lock_wait": 14}
SURVIVED |= {"full_disk": 14, "stall_link": 1.5, "kill_server": 1, "failover": 1}
FATAL = {"kill": 30, "power_loss": 36, "io_error": 10, "takeover": 4, "order_and_power_loss": 4}
FATAL |= {"kill_in_ddl": 9, "kill_in_copy": 4, "kill_in_rewind": 4, "kill_in_switch": 3}
FATAL |= {"power_loss_at_sync": 12, "change_during_ddl": 3}
MOST_GROWTH = 30, 6, 3  # megabytes, descriptors and threads, over one run of survived faults


class Faults:
    """Each method is one fault, and returns once its cause is gone. False if it did not strike."""

    def __init__(self, rig, chance, first_step=None):
        self._rig, self._chance = rig, chance
        self._next_step = defaultdict(lambda: first_step or chance.randint(1, 30))  # by operation
        self.steps = set()  # at which the service was killed
        self.completed = set()  # operations that ran out of steps

    def _a_moment(self):
        time.sleep(self._chance.random() * 0.25)

    def _a_server(self):
        return self._chance.choice([self._rig.source, self._rig.target])

    def cut_link(self):
        self._rig.links[self._a_server()].cut_open_links()

    def stall_link(self):
        link = self._rig.links[self._a_server()]
        link.stall_open_links()
        self._rig.await_progress()
        link.cut_open_links()

    def end_connection(self):
        dumps = "SELECT MAX(id) FROM information_schema.processlist WHERE command LIKE 'Binlog Dump%'"
        server = self._a_server()
        [(thread,)] = server.sql(dumps if server is self._rig.source else "SELECT IS_USED_LOCK('tungsten_alpha.apply')")
        with suppress(pymysql.Error):
            return thread is not None and server.sql(f"KILL {thread}") == ()
        return False

    def freeze_service(self):
        with _frozen(self._rig.leader.process):
            time.sleep(4 if self._chance.random() < 0.05 else 0.3)  # past its lease, or within it

    def freeze_server(self):
        with _frozen(self._a_server().process):
            time.sleep(4 if self._chance.random() < 0.05 else 0.3)

    def lock_wait(self):
        lock = self._chance.choice(["SELECT * FROM bank.account FOR UPDATE", "LOCK TABLES bank.entry READ"])
        with self._rig.target.connect() as holder, suppress(pymysql.OperationalError):  # it may lose a deadlock
            holder.begin()
            holder.cursor().execute(lock)
            time.sleep(0.4)

    def full_disk(self):
        disk = self._rig.leader.disk
        disk.fill_up()
        wait_until(lambda: disk.has_failed)
        self._a_moment()
        disk.mend()

    def kill_server(self):
        server = self._a_server()
        server.kill()
        server.start()

    def failover(self):
        self._rig.promote_heir()
        self._rig.await_progress()
        self._rig.heir.start()

    def kill(self):
        self._rig.leader.kill()
        self._rig.leader.start()

    def power_loss(self):
        leader = self._rig.leader
        leader.kill()
        leader.disk.lose_power(self._chance)
        leader.start()

    def power_loss_at_sync(self):
        """When most is written and not yet durable. Half of them strike in a commit of the schema history."""
        rig, leader = self._rig, self._rig.leader
        leader.disk.die_at_sync(self._chance.randint(1, 5), self._chance.choice(["", "schema"]))
        with rig.quiet():
            rig.source.sql("USE bank", *bank.column_swap(self._chance), *bank.column_swap(self._chance))
        with suppress(subprocess.TimeoutExpired):
            leader.process.wait(10)
        struck = leader.process.poll() == -signal.SIGKILL
        self.power_loss()
        return struck

    def io_error(self):
        """The service may stop, if it names the cause."""
        leader = self._rig.leader
        leader.disk.fail(self._chance.choice(["write", "sync"]))
        wait_until(lambda: leader.disk.has_failed)
        self._a_moment()
        try:
            leader.progress()
        except StoppedError as stop:
            assert "Input/output error" in str(stop), stop
        leader.disk.mend()
        self.power_loss()

    def order_and_power_loss(self):
        leader = self._rig.leader
        leader.wait_online()
        leader.trepctl("offline -target replica")
        self.power_loss()
        leader.wait(lambda now: now["state"] == "OFFLINE:NORMAL")
        leader.trepctl("online -target replica")

    def takeover(self):
        rig = self._rig
        rig.await_progress()
        rig.spare.start()
        rig.spare.wait(lambda now: now["state"] in ("STANDBY", "ONLINE"))
        rig.leader, rig.spare = rig.spare, rig.leader
        if self._chance.random() < 0.3:
            with _frozen(rig.spare.process):
                rig.await_progress()
            rig.spare.wait(lambda now: now["state"] == "STANDBY")
        rig.spare.kill()

    def kill_in_ddl(self):
        def swap():
            self._rig.source.sql("USE bank", *bank.swaps(self._chance), *bank.swaps(self._chance))
            self._rig.catch_up()

        with self._rig.quiet():
            return self._kill_in(("/ddl_recovery/",), swap)

    def change_during_ddl(self):
        """A DBA adds an index to a table whose ALTER was interrupted. That ALTER must still run, and only once."""
        rig = self._rig
        with rig.quiet():
            rig.source.sql("CREATE TABLE bank.note (a INT, b INT)")
            rig.catch_up()
            with rig.target.connect() as blocker:
                blocker.begin()
                blocker.cursor().execute("SELECT * FROM bank.note")
                rig.source.sql("ALTER TABLE bank.note ADD INDEX (a)")  # a second run would succeed too
                [(thread,)] = wait_until(lambda: rig.target.sql(WAITING_ALTERS))
                rig.leader.kill()
                if self._chance.random() < 0.7:
                    with suppress(pymysql.Error):  # the server may have noticed by itself
                        rig.target.sql(f"KILL {thread}")
            rig.target.sql("SET sql_log_bin = 0", "ALTER TABLE bank.note ADD INDEX by_hand (b)")
            rig.leader.start()
            rig.catch_up()
            indexes = sorted(row[2] for row in rig.target.sql("SHOW INDEX FROM bank.note"))
            assert indexes == ["a", "by_hand"], f"The ALTER was lost or ran twice: the indexes are {indexes}"
            rig.source.sql("DROP TABLE bank.note")

    def kill_in_copy(self):
        def copy():
            self._rig.leader.trepctl("copy -y -target replica bank.front bank.pair")

        return self._kill_in(("replicator/copy/", "replicator/apply/copies"), copy)

    def kill_in_rewind(self):
        rig = self._rig
        with rig.quiet():
            seqno = rig.catch_up()
            for _ in range(3):
                rig.source.sql("USE bank", "BEGIN", *bank.transfer(self._chance), "COMMIT")
            rewind = f"rewind -target replica -to-seqno {seqno} -y"
            struck = self._kill_in(("rewind",), lambda: rig.leader.trepctl(rewind))
            rig.leader.wait(lambda now: now["state"] in ("ONLINE", "OFFLINE:NORMAL"))
            rig.leader.trepctl("online")
            return struck

    def kill_in_switch(self):
        """Of trepctl, which does the switch. Both servers must never be open, and a second run must finish it."""
        rig, parts = self._rig, ("switch/steps", "switch/journal")
        trap, switch = self._trap(parts), "switch -target replica -y -accept sessions"
        with rig.quiet():
            rig.catch_up()
            rig.target.sql("SET GLOBAL read_only = 1")
            trap.report.touch()
            rig.leader.run(f"trepctl {switch}", trap)
            assert rig.read_only() != (0, 0), f"Both servers take writes, {trap.report.read_text()}"
            rig.leader.trepctl(switch)
            assert rig.read_only() == (1, 0)
            for server in (rig.source, rig.target):
                server.sql("SET GLOBAL read_only = 0")
        return self._has_fired(trap)

    def _trap(self, parts):
        """Each time at a later step of the operation, until there is none, and then from its start again."""
        trap = Trap(parts, self._next_step[parts], self._rig.leader.service.home / "trap")
        trap.report.unlink(missing_ok=True)
        return trap

    def _has_fired(self, trap):
        step = trap.report.read_text()
        self._next_step[trap.parts] = trap.nth + 1 if step else 1
        if step:
            self.steps.add(step)
        else:
            self.completed.add(f"{trap.parts[0]} has under {trap.nth}")
        return bool(step)

    def _kill_in(self, parts, operation):
        leader, trap = self._rig.leader, self._trap(parts)
        leader.kill()
        leader.start(trap)
        self._rig.catch_up()
        trap.report.touch()
        try:
            operation()
        except StoppedError:
            if not trap.report.read_text():
                raise
        self._chance.choice([self.kill, self.power_loss])()
        return self._has_fired(trap)


@contextmanager
def _frozen(process):
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


def inject(seed, most, deadline, version, without=(), only=(), first_step=None, in_a_row=90):
    """Whether all went well. It prints the counts, and a failure with the faults that led to it."""
    chance, struck, samples = random.Random(seed), [], []

    def strike(weights):
        names = [name for name in weights if name not in without and (name in only or not only)]
        if not names or len(struck) >= most or time.monotonic() > deadline:
            return False
        [name] = chance.choices(names, [weights[name] for name in names])
        struck.append(name)
        if getattr(faults, name)() is False:
            struck.pop()
        if chance.random() < 0.5:  # or else the next one meets the recovery from this one
            rig.await_progress()
        else:
            time.sleep(chance.random() * 0.3)
        return True

    print(f"Faults on {version}, with seed {seed}", flush=True)
    with ExitStack() as stack:
        rig = Rig(stack, version, seed)
        faults = Faults(rig, chance, first_step)
        try:
            with rig.busy():
                while len(struck) < most and time.monotonic() < deadline:
                    usages = [rig.usage() for _ in range(in_a_row) if strike(SURVIVED)]
                    samples += _growth(usages)
                    for _ in range(in_a_row * 2 // 3):
                        strike(FATAL)
                    rig.await_progress()
                    rig.check_equal()
                    print(f"{len(struck)} faults so far, and the target is equal", flush=True)
            failure = None
        except Exception as error:
            failure = error
            print(f"{rig.logs()}\n{type(error).__name__}: {error}\nAfter: {struck[-6:]}")
    print(f"{len(struck)} faults:", ", ".join(f"{count} {name}" for name, count in Counter(struck).most_common()))
    print(f"{len(rig.sights)} sums taken on the target. Killed at {len(faults.steps)} steps: {sorted(faults.steps)}")
    print("Operations whose last step was passed:", sorted(faults.completed))
    print("Growth in megabytes, descriptors and threads, for each run of survived faults:", samples)
    return not failure


def _growth(usages):
    """From the second quarter of a run to the last, by the least in each, since work in hand comes and goes."""
    quarter = len(usages) // 4
    if quarter < 10:
        return []
    early, late = ([*map(min, zip(*part, strict=True))] for part in (usages[quarter : 2 * quarter], usages[-quarter:]))
    growth = tuple(after - before for before, after in zip(early, late, strict=True))
    assert all(each <= most for each, most in zip(growth, MOST_GROWTH, strict=True)), f"It grew: {early} to {late}"
    return [growth]
