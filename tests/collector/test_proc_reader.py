"""ProcReader on real processes, by both of its methods."""

import os
import resource
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from dipecs_collector.proc_reader import Change, ProcReader, ScanMethod
from dipecs_spec.vocabulary import ProcState
from tests.support.needs import need_programs, need_root
from tests.support.procfs import parse_stat
from tests.support.puppets import eventually, need_bpf, puppet
from tools.benchmarks.sleepers import sleepers


@pytest.fixture(params=ScanMethod, ids=lambda method: method.name)
def reader(request):
    if use_bpf := request.param is ScanMethod.TASK_ITERATOR:
        need_bpf()
    with ProcReader(use_bpf=use_bpf) as reader:
        yield reader
        assert reader.method is request.param, reader.stepped_down


@pytest.fixture
def child():
    with puppet() as child:
        yield child


def about(reader, pid):
    return [change for change in reader.scan() if change.pid == pid]


def next_with(reader, pid, **fields):
    def matches(change):
        return all(getattr(change, name) == value for name, value in fields.items())

    return eventually(lambda: next(filter(matches, about(reader, pid)), None))


def at_rest(reader, pid):
    """Scan until the process sleeps and the reader has nothing more to say of it."""
    eventually(lambda: reader.read(pid).state is ProcState.SLEEPING and not about(reader, pid))


def listed():
    return {int(path.name) for path in Path("/proc").iterdir() if path.name.isdigit()}


def run_python(code, *before):
    imports = "import os, resource, subprocess\nfrom dipecs_collector.proc_reader import *\n"
    command = [*before, sys.executable, "-c", imports + code]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.split()


def test_the_first_scan_has_every_process(reader):
    before = listed()
    changes = reader.scan()
    assert {change.pid for change in changes} >= before & listed()
    assert {change.kind for change in changes} == {Change.APPEARED}


def test_a_process_with_threads_is_read_as_python_reads_it(reader, child):
    child.do(r"libc.prctl(15, b'a b) (c\n\xe4\xb8'); memory = b'x' * 30_000_000")
    child.do("burn = lambda: any(time.thread_time() > 0.1 for _ in iter(int, 1))")
    child.do("ended = threading.Thread(target=burn); ended.start(); ended.join()")
    child.do("done = threading.Event(); live = lambda: (burn(), done.set(), time.sleep(600))")
    child.do("threading.Thread(target=live).start(); done.wait()")
    stat = Path(f"/proc/{child.pid}/stat")
    eventually(lambda: parse_stat(stat.read_bytes())["threads"] == 2)
    [found] = about(reader, child.pid)
    expected = parse_stat(stat.read_bytes())
    assert (found.name, found.ppid, found.uid) == ("a b) (c\n\ufffd", os.getpid(), os.getuid())
    assert (found.threads, found.start_ticks) == (2, expected["start_ticks"])
    assert found.rss_kb == pytest.approx(expected["rss_kb"], rel=0.1)
    assert found.cpu_ms == pytest.approx(expected["cpu_ms"], abs=40)
    assert not found.is_kernel_thread


def test_a_life_is_followed_from_start_to_exit(reader, child):
    next_with(reader, child.pid, kind=Change.APPEARED)
    child.tell("os.execvp('sleep', ['sleep', '600'])")
    next_with(reader, child.pid, kind=Change.CHANGED, name="sleep")
    at_rest(reader, child.pid)
    child.send_signal(signal.SIGSTOP)
    next_with(reader, child.pid, state=ProcState.UNKNOWN)
    child.kill()
    next_with(reader, child.pid, state=ProcState.ZOMBIE)
    child.wait()
    assert [(c.kind, c.name) for c in about(reader, child.pid)] == [(Change.EXITED, "sleep")]


def test_the_real_uid_is_followed_though_the_process_is_not_dumpable(reader, child):
    need_root()
    at_rest(reader, child.pid)
    child.do("os.setresuid(4321, 0, 0); libc.prctl(4, 0)")
    assert Path(f"/proc/{child.pid}/stat").stat().st_uid == 0
    next_with(reader, child.pid, uid=4321)
    assert reader.read(child.pid).uid == 4321


@pytest.mark.parametrize("is_reaped", [True, False])
def test_an_orphan_that_never_wakes_gets_its_new_parent(reader, child, is_reaped):
    orphan = int(child.do("answer = os.posix_spawnp('sleep', ['sleep', '600'], {})"))
    try:
        next_with(reader, orphan, ppid=child.pid, name="sleep")
        at_rest(reader, orphan)
        child.kill()
        os.waitid(os.P_PID, child.pid, os.WEXITED | (0 if is_reaped else os.WNOWAIT))
        next_with(reader, orphan, ppid=reader.read(orphan).ppid)
    finally:
        os.kill(orphan, signal.SIGKILL)


def test_pages_taken_from_a_sleeping_process_are_noticed(reader, child, tmp_path):
    path = tmp_path / "mapped"
    path.write_bytes(bytes(16 << 20))
    child.do(f"file = open({str(path)!r}); view = mmap.mmap(file.fileno(), 0, prot=1)")
    child.do("sum(view[::4096])")
    at_rest(reader, child.pid)
    before = reader.read(child.pid).rss_kb
    os.truncate(path, 0)
    assert about(reader, child.pid)[0].rss_kb < before - 4096


def test_kernel_threads_are_marked(reader):
    marked = {change.pid for change in reader.scan() if change.is_kernel_thread}
    second = Path("/proc/2/comm")
    if not (second.exists() and second.read_text() == "kthreadd\n"):
        pytest.skip("needs the initial PID namespace")
    assert 2 in marked
    assert os.getpid() not in marked


def test_scans_from_several_threads_report_each_appearance_once(reader):
    with sleepers(40) as parent, ThreadPoolExecutor(4) as pool:
        scans = list(pool.map(lambda _: reader.scan(), range(20)))
    children = [c for scan in scans for c in scan if (c.ppid, c.kind) == (parent, Change.APPEARED)]
    assert len(children) == 40


def test_closing_gives_back_every_descriptor():
    before = set(Path("/proc/self/fd").iterdir())
    for use_bpf in (True, False):
        with ProcReader(use_bpf=use_bpf) as reader:
            reader.scan()
    assert set(Path("/proc/self/fd").iterdir()) <= before


def test_kept_descriptors_leave_the_low_numbers_to_the_program():
    if resource.getrlimit(resource.RLIMIT_NOFILE)[0] < 2048:
        pytest.skip("needs a limit of 2048 descriptors")
    with sleepers(20), ProcReader(use_bpf=False) as reader:
        before = set(Path("/proc/self/fd").iterdir())
        reader.scan()
        kept = [int(path.name) for path in set(Path("/proc/self/fd").iterdir()) - before]
    assert len(kept) > 20
    assert min(kept) >= 1024


def test_a_low_limit_leaves_room_and_running_out_reports_no_exit():
    code = """
import contextlib
resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))
reader = ProcReader(use_bpf=False)
children = {c.pid for c in reader.scan() if c.ppid == %d}
spare = []
with contextlib.suppress(OSError):
    while True:
        spare.append(os.dup(1))
exits = [c for c in reader.scan() if c.pid in children and c.kind is Change.EXITED]
print(len(children), len(spare) >= 24, len(exits))
"""
    with sleepers(60) as parent:
        assert run_python(code % parent) == ["60", "True", "0"]


def test_the_iterator_leaves_no_copy_of_the_kernels_types_in_memory():
    need_bpf()
    code = """
def rss_kb(): return int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize() >> 10
from concurrent.futures import ThreadPoolExecutor
bytes(20_000_000)  # once it has freed a large block, malloc likes to keep the next
before = rss_kb()
reader = ThreadPoolExecutor().submit(ProcReader).result()
print(reader.method.name, rss_kb() - before)
"""
    method, growth_kb = run_python(code)
    assert method == "TASK_ITERATOR"
    assert int(growth_kb) < 2048


def test_in_a_pid_namespace_the_iterator_gives_that_namespaces_pids():
    need_bpf()
    need_root()
    code = """
child = subprocess.Popen(["unshare", "-pf", "sh", "-c", "echo; exec sleep 600"], stdout=-1)
child.stdout.readline()
reader = ProcReader()
label = {0: "outside", 1: "init", child.pid: "child"}.get
print(reader.method.name, *(f"{label(c.pid, 'nested')}<{label(c.ppid)}" for c in reader.scan()))
"""
    words = run_python(code, "unshare", "--pid", "--fork", "--mount-proc")
    assert words == ["TASK_ITERATOR", "init<outside", "child<init", "nested<child"]


@pytest.mark.parametrize("flags", [["--pid"], ["--time", "--boottime=1000"]], ids=str)
def test_where_the_iterator_would_disagree_with_proc_the_reader_falls_back(flags):
    need_root()
    code = """
reader = ProcReader()
me = int(os.readlink("/proc/self"))
[found] = [c for c in reader.scan() if c.pid == me]
print(reader.method.name, bool(reader.stepped_down), found.start_ticks)
print(open("/proc/self/stat").read().split()[21])
"""
    method, has_reason, start, expected = run_python(code, "unshare", "--fork", *flags)
    assert (method, has_reason, start) == ("PROC", "True", expected)


@pytest.mark.parametrize(
    ("hidepid", "expected"), [(0, "False 1 me"), (1, "True me"), (2, "True me")]
)
def test_a_plain_user_sees_what_hidepid_shows_with_a_note(hidepid, expected):
    need_root()
    need_programs("unshare", "mount")
    code = f"""
if os.fork():
    os._exit(os.waitstatus_to_exitcode(os.wait()[1]))
subprocess.run(["mount", "-t", "proc", "-o", "hidepid={hidepid}", "proc", "/proc"], check=True)
os.setgroups([]); os.setgid(4321); os.setuid(4321)
reader = ProcReader()
seen = ["me" if c.pid == os.getpid() else c.pid for c in reader.scan()]
print("CAP_BPF" in reader.stepped_down.reason, reader.is_partial, *seen)
"""
    assert run_python(code, "unshare", "--pid", "--fork", "--mount") == ["True", *expected.split()]
