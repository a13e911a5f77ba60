import gzip
import io
import subprocess
import tarfile
import tracemalloc
from datetime import UTC, datetime, timedelta
from pathlib import Path

import attrs
import pytest

from dipecs_agent.evaluation.usage import MAX_PROBLEMS
from dipecs_agent.usage_table import cells
from dipecs_agent.usage_table.cells import MAX_LINE_CHARS
from dipecs_agent.usage_table.reader import read_usage
from dipecs_spec.codec import FormatError

#: 2024-03-31 17:45:00 UTC
T = 1_711_907_100_000
PLAIN = "user,time,app\nu1,2024-03-31 17:45:00,kate\nu1,2024-03-31 17:46:00,Café\n"
USES = [("kate", T), ("Café", T + 60_000)]


@pytest.fixture
def read(tmp_path):
    def read(content, *order, openings=(), **chosen):
        path = tmp_path / "usage"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        usage = read_usage(path, *order, chosen=chosen, openings=openings)
        return attrs.evolve(usage, users={user: list(uses) for user, uses in usage.users.items()})

    return read


def tar(text):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, content in (("._lsapp.tsv", b"\0\5"), ("lsapp.tsv", text.encode())):
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


SAVED = {
    "plain": PLAIN,
    "tabs": PLAIN.replace(",", "\t"),
    "semicolons": "sep=;\n" + PLAIN.replace(",", ";"),
    "padded": PLAIN.replace(",", " , "),
    "bom and crlf": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "gzip": gzip.compress(PLAIN.encode()),
    "tar": tar(PLAIN),
    "title": "App use, by time,,\n\n" + PLAIN,
    "blank rows": PLAIN.replace("\n", "\n,,\n\n"),
    "trailing separators": PLAIN.replace("\n", ",\n"),
    "decomposed": PLAIN.replace("é", "e\u0301"),
    "header again": PLAIN.replace("kate\n", "kate\nuser,time,app\n"),
    "synonyms": PLAIN.replace("user,time,app", "User ID,Start Time (UTC),Application"),
    "reordered": "app,n,time,user\nCafé,1,1711907160,u1\nkate,2,1711907100,u1\n",
    "date and time": "user,date,time,app\nu1,31.03.2024,17:45,kate\nu1,31.03.2024,17:46,Café\n",
    "dotted times": "user;date;time;app\nu1;31.3.2024;17.45;kate\nu1;31.3.2024;17.46.00;Café\n",
    "date and epoch": "user,date,ts,app\nu1,31.3.2024,1711907100,kate\nu1,,1711907160,Café\n",
    "full width": PLAIN.replace("app", "\uff41\uff50\uff50"),
    "quoted": 'user,time,app,title\n"u1",1711907100,"kate","a, ""b""\nc"\nu1,1711907160,Café,\n',
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_table_reads_the_same_however_it_was_saved(read, content):
    usage = read(content)
    assert (usage.users, usage.invalid, usage.doubts) == ({"u1": USES}, 0, ())


@pytest.mark.parametrize(
    "time",
    [
        "31/Mar/2024:19:45:00 +0200",
        "Mar 31, 2024 @ 19:45 GMT+02:00",
        "2024-03-31T17:45:00Z",
        "2024-03-31T19:45+02:00",
        "2024-03-31 17:45:00 UTC",
        "2024/3/31 17:45",
        "31/03/2024 17:45",
        "3/31/24 5:45 PM",
        "31.3.2024 17:45:00",
        "31-Mar-24 17:45",
        "March 31st, 2024 at 5:45 p.m.",
        "Sun, 31 Mar 2024 12:45:00 -0500",
        "Sun Mar 31 17:45:00 2024",
        "2024年3月31日 17:45",
        "20240331174500",
        "202403311745",
        "1711907100",
        "1711907100.0",
        "1,711,907,100",
        "1711907100000",
        "1711907100000000000",
        "45382,739583333",
    ],
)
def test_a_time_reads_the_same_however_it_is_spelled(read, time):
    assert read(f"time;app\n{time};kate\n").users == {"": [("kate", T)]}


@pytest.mark.parametrize(
    "time",
    [
        "soon",
        "March 2024 17:45",
        "31 March 17:45",
        "17:45",
        "2024-02-30",
        "31/03/2024 25:00",
        "1.71191E+12",
        "nan",
        "31.3.2024 1:00 EST",
    ],
)
def test_a_time_that_cannot_be_known_is_a_bad_row(read, time):
    usage = read(f"time;app\n{time};gimp\n2024-03-31 17:45;kate\n")
    assert (usage.users, usage.invalid) == ({"": USES[:1]}, 1)


def test_an_ambiguous_date_is_refused_with_its_line_and_the_fix(read):
    table = "time,app\n01/01/2024,a\n01/02/2024,b\n"
    with pytest.raises(FormatError, match=r"01/02/2024 on line 3 .*--date-order"):
        read(table)
    orders = "dmy", "mdy"
    days = {order: (uses := read(table, order).users[""])[1][1] - uses[0][1] for order in orders}
    assert days == {"dmy": 31 * 86_400_000, "mdy": 86_400_000}


@pytest.mark.parametrize("mark", "-/.")
def test_a_short_year_that_may_come_first_is_refused_until_the_order_is_given(read, mark):
    table = "time,app\n24-03-15 08:00,a\n24-03-16 08:00,b\n".replace("-", mark)
    with pytest.raises(FormatError, match=r"on line 2 could have the year first.*ymd"):
        read(table)
    assert read(table, "ymd").users[""][0] == ("a", 1_710_489_600_000)


def test_one_clear_date_settles_the_others_and_two_that_disagree_are_refused(read):
    table = "time,app\n02/01/2024,feb\n01/13/2024,jan\n"
    assert [app for app, _ in read(table).users[""]] == ["jan", "feb"]
    with pytest.raises(FormatError, match=r"line 4 has the day first.*line 3 has the month first"):
        read(table + "13/01/2024,x\n")


def test_only_the_opened_rows_of_lsapp_are_uses(read):
    usage = read(
        "user_id\tsession_id\ttimestamp\tapp_name\tevent_type\n"
        "0\t1\t2024-03-31 17:45:00\tkate\tOpened\n"
        "0\t1\t2024-03-31 17:45:05\tMail\tUser Interaction\n"
        "0\t2\t2024-03-31 17:46:00\tCafé\tOpened\n"
        "0\t2\t2024-03-31 17:46:01\tkate\tClosed\n"
    )
    assert (usage.users, usage.skipped, usage.invalid) == ({"0": USES}, 2, 0)


@pytest.mark.parametrize("rows", ["1,z\n1,y\n2,x\n", "2,x\n1,y\n1,z\n"])
def test_rows_of_equal_time_keep_their_order_also_in_a_newest_first_file(read, rows):
    assert [app for app, _ in read("time,app\n" + rows).users[""]] == ["z", "y", "x"]


def test_bad_rows_are_reported_by_line_and_the_rest_are_used(read):
    usage = read(PLAIN + "u1,never,a\nu1,5\n,5,a\nu1,5,a,b\n")
    assert usage.users == {"u1": USES}
    for problem, start in zip(
        usage.problems,
        ["line 4: the time", "line 5: the app", "line 6: the user", "line 7: more cells"],
        strict=True,
    ):
        assert problem.startswith(start)
    many = read(PLAIN + "bad\n" * 100)
    assert (many.invalid, len(many.problems)) == (100, MAX_PROBLEMS)


@pytest.mark.parametrize(
    ("time", "uses"), [("1745", USES[:1]), ("174500", USES[:1]), ("0.7396", []), ("90", [])]
)
def test_a_bare_number_beside_a_date_is_not_taken_for_a_time_in_1970(read, time, uses):
    usage = read(f"date,time,app\n2024-03-31,{time},kate\n", time="time")
    assert (usage.users.get("", []), usage.invalid) == (uses, 1 - len(uses))


def test_an_event_in_another_case_or_width_is_still_an_opening(read):
    usage = read("time,app,event\n1,a,OPENED\n2,b,\uff2fpened\n3,c,Closed\n")
    assert [app for app, _ in usage.users[""]] == ["a", "b"]


@pytest.mark.parametrize(
    ("table", "doubt"),
    [
        ("time,app\n1,kate\n2,Kate\n", "Kate and kate count as two apps"),
        ("user,time,app\nu1,1,a\nU1,2,b\n", "U1 and u1 count as two users"),
    ],
    ids=range(2),
)
def test_what_may_be_meant_another_way_is_kept_and_named(read, table, doubt):
    usage = read(table)
    assert sum(map(len, usage.users.values())) == 2
    assert [doubt in each for each in usage.doubts] == [True]


@pytest.mark.parametrize("pack", [lambda text: gzip.compress(text.encode()), tar], ids=range(2))
def test_an_archive_that_expands_past_the_limit_is_refused(read, monkeypatch, pack):
    monkeypatch.setattr(cells, "MAX_EXPANDED_BYTES", 2**16)
    assert read(pack(PLAIN)).users == {"u1": USES}
    with pytest.raises(FormatError, match="expands past"):
        read(pack(PLAIN + "\n" * 2**16))


def test_a_stray_quote_swallows_no_rows(read):
    uses = read('time\tapp\n1\t"ls\n2\tcd\n3\tvi"\n').users[""]
    assert [app for app, _ in uses] == ['"ls', "cd", 'vi"']


def test_a_table_that_powershell_saved_is_read(read):
    assert read(PLAIN.replace("\n", "\r\n").encode("utf-16")).users == {"u1": USES}


def test_names_in_another_encoding_stay_distinct(read):
    assert len(dict(read("time,app\n1,é\n2,è\n".encode("cp1252")).users[""])) == 2


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "add a header"),
        ("u1,2024-03-31,kate\n", "add a header"),
        ("time,app,App\n1,a,x\n2,b,x\n3,b,y\n", "could be the app column"),
        (PLAIN.encode("utf-16-le"), "save it as CSV or TSV in UTF-8"),
        (gzip.compress(PLAIN.encode())[:-12], "cut short"),
        (PLAIN + "x" * (MAX_LINE_CHARS + 1), "line 4 has over"),
    ],
    ids=range(6),
)
def test_a_file_that_is_no_table_is_refused_with_the_cause(read, content, cause):
    with pytest.raises(FormatError, match=cause):
        read(content)


VISITS = [("mail", 0, 18), ("word", 18, 73), ("web", 91, 9), ("mail", 100, 33), ("web", 133, 16)]
VISITED = [(app, T + 60_000 * minute) for app, minute, _ in VISITS]


def visits(header, row):
    lines = [header]
    for n, (app, minute, length) in enumerate(VISITS, 1):
        start = datetime.fromtimestamp(T / 1000 + 60 * minute, UTC).replace(tzinfo=None)
        end, span = start + timedelta(minutes=length), timedelta(minutes=length)
        epoch = T // 1000 + 60 * minute
        lines.append(
            row.format(
                app=app,
                n=n,
                start=start,
                end=end,
                length=length,
                span=span,
                epoch=epoch,
                date=start.date(),
                clock=start.time(),
                end_clock=end.time(),
            )
        )
    return "\n".join(lines) + "\n"


@pytest.mark.parametrize(
    ("header", "row", "time"),
    [
        ("Start,App,Time (min)", "{start},{app},{length}", "Start"),
        ("Start,App,Time", "{start},{app},{length}", "Start"),
        ("Start,App,Time", "{start},{app},{span}", "Start"),
        ("Start,App,Time", "{start},{app},1899-12-30 0{span}", "Start"),
        ("Start,App,time_ms", "{start},{app},{length}0000", "Start"),
        ("timestamp,App,When", "{n},{app},{start}", "When"),
        ("Seen,App,Time", "{start},{app},{length}", "Seen"),
        ("Date,App,Time", "{start},{app},{span}", "Date"),
        ("Zeit,App", "{epoch},{app}", "Zeit"),
        ("Time (end),Time (start),App", "{end},{start},{app}", "Time (start)"),
        ("endTime,startTime,App", "{end},{start},{app}", "startTime"),
        ("Timestamp,Start,App", "{end},{start},{app}", "Start"),
        ("Bis,Von,App", "{end},{start},{app}", "Von"),
        ("Timestamp,Start,App", "2024-04-02 10:00,{start},{app}", "Start"),
        ("time,timestamp,App", "{start},{epoch},{app}", "time"),
        ("Date,Start,Time,App", "{date},{clock},{span},{app}", "Start"),
        ("Date,From,To,App", "{date},{clock},{end_clock},{app}", "From"),
        ("Date,Clock,App,Time", "{date},{clock},{app},{span}", "Clock"),
        ("Time,Launch time,App", "{end},{start},{app}", "Launch time"),
        ("Date,Hour,App", "{date},{clock},{app}", "Hour"),
        ("Tag,Time,App", "{date},1970-01-01 {clock},{app}", "Time"),
        ("Date,Uhrzeit,App", "{date},{clock},{app}", "Uhrzeit"),
        ("Datum,Time (hh:mm),App", "{date},{clock},{app}", "Time (hh:mm)"),
        ("Date,Time (h:mm),App", "{date},{clock},{app}", "Time (h:mm)"),
        ("Day,Date,Time,App", "Sunday,{date},{clock},{app}", "Time"),
        ("Date,Time,App", "{date},1899-12-30 {clock},{app}", "Time"),
        ("Date,Time,App", "{date} 00:00:00,1900-01-01T{clock}.000Z,{app}", "Time"),
        ("Date,Time,App", "3/31/2024 12:00 AM,12/30/1899 {start:%I:%M %p},{app}", "Time"),
        ("Date,Time,App", "{date},1/0/1900 {clock},{app}", "Time"),
        ("Date,Time,App", "{date},1970-01-01 {clock},{app}", "Time"),
        ("Date,Time,App", "{date},2026-05-05 {clock},{app}", "Time"),
        ("Date,Time,App", "45382,{clock},{app}", "Time"),
        ("Date,Time,App", "{date},{start:%H%M},{app}", "Time"),
        ("Date,Time,App", "{date},{start},{app}", "Time"),
        ("uid,time,package,app", "1{app},{start},org.{app},{app}", "time"),
        ("time,app,category", "{start},{app},Focus", "time"),
        ("time,app,type,title", "{start},{app},{app} tool,Open", "time"),
    ],
)
def test_the_start_is_told_from_durations_counters_ends_and_placeholder_dates(
    read, header, row, time
):
    usage = read(visits(header, row))
    assert (usage.users, usage.columns["time"], usage.invalid) == ({"": VISITED}, time, 0)


@pytest.mark.parametrize(
    ("header", "row", "cause"),
    [
        ("App,Time (min)", "{app},{length}", "no column says when"),
        ("App,Time", "{app},{length}", "no column says when"),
        ("Date,App,Time", "{date},{app},{length}", "no column says when"),
        ("Date,App,Time", "{date},{app},{span}", "no column says when"),
        ("time,app,kind", "{start},{app},use\n{end},x,notification", "--opening"),
        ("App,End", "{app},{end}", "no column says when"),
        ("App,Time", "{app},1899-12-30 {clock}", "no column says when"),
        ("time,timestamp,App", "{start},{end},{app}", "'time' .*'timestamp' .*--column time="),
        ("time,app,package", "{start},{app},org.{n}", "'app' .*'package' .*--column app="),
        ("time,window", "{start},{app}", "--column app="),
        ("time,app,event", "{start},{app},x{n}", "x1, x2.*--opening"),
        ("time,app,type", "{start},{app},{n}", "1, 2.*--opening"),
    ],
)
def test_a_column_that_is_in_doubt_stops_the_reading_with_the_cause(read, header, row, cause):
    with pytest.raises(FormatError, match=cause):
        read(visits(header, row))


def test_columns_can_be_chosen_by_heading_or_number_or_left_out(read):
    table = visits("time,timestamp,window,event,user", "{end},{start},{app},x{n},u{n}")
    usage = read(table, time="Timestamp", app="3", event="", user="")
    assert (usage.users, usage.columns) == ({"": VISITED}, {"time": "timestamp", "app": "window"})
    with pytest.raises(FormatError, match="no column is named 'clock'; it has 'time'"):
        read(table, time="clock")


@pytest.mark.parametrize("heading", ["type", "Ereignis", "event_name", "event", ""])
@pytest.mark.parametrize(
    ("opening", "other"),
    [("ACTIVITY_RESUMED", "KEYGUARD_HIDDEN"), ("started", "stopped"), ("app_open", "app_close")],
)
def test_events_are_found_under_any_heading(read, heading, opening, other):
    row = f"{{start}},{opening},{{app}}\n{{start}},{other},android"
    usage = read(visits(f"time,{heading},app", row))
    assert (usage.users, usage.skipped) == ({"": VISITED}, len(VISITS))


def test_an_opening_can_be_named(read):
    table = visits("time,code,app", "{start},in,{app}\n{start},out,android")
    assert read(table, openings=["in"]).users == {"": VISITED}


@pytest.mark.parametrize("pack", [str.encode, lambda text: gzip.compress(text.encode())])
@pytest.mark.parametrize("piped", [False, True])
def test_a_line_too_many_is_refused_before_any_row_is_read(tmp_path, monkeypatch, pack, piped):
    def read(text):
        (tmp_path / "log").write_bytes(pack(text))
        with subprocess.Popen(["cat", tmp_path / "log"], stdout=subprocess.PIPE) as cat:
            return read_usage(Path(f"/dev/fd/{cat.stdout.fileno()}") if piped else tmp_path / "log")

    monkeypatch.setattr(cells, "MAX_LINES", 3)
    assert list(read(PLAIN).users["u1"]) == USES
    monkeypatch.delattr(cells, "split")
    with pytest.raises(FormatError, match="over 3 lines"):
        read(PLAIN + "u1,1711907200,kate")


def test_rows_users_and_apps_are_not_held_in_memory(tmp_path):
    def peak(count):
        rows = (f"u{n},{T + n},app{n}\n" for n in range(count))
        (tmp_path / "log").write_text("user,time,app\n" + "".join(rows))
        tracemalloc.start()
        try:
            assert sum(map(len, read_usage(tmp_path / "log").users.values())) == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(4000) + 100_000 > peak(12_000)


def hourly(header, extra):
    rows = (f"2024-03-14 {n + 9}:00:00,{app},{extra(n, app)}" for n, app in enumerate("abcacbabca"))
    return "\n".join([header, *rows])


@pytest.mark.parametrize("heading", ["first_install_time", "first_seen", "start"])
def test_a_time_that_is_the_same_for_every_use_of_an_app_is_never_the_clock(read, heading):
    def first(_, app):
        return f"2020-01-0{ord(app) - 96} 10:00:00"

    table = hourly(f"last_time_used,app,{heading}", first)
    with pytest.raises(FormatError, match=r"one time for each app.*--column time="):
        read(table)
    assert [app for app, _ in read(table, time="last_time_used").users[""]] == list("abcacbabca")
    assert read(hourly(f"logged,app,{heading}", first)).columns["time"] == "logged"


def test_fg_and_bg_are_events(read):
    usage = read(hourly("time,app,state", lambda n, _: ("FG", "BG")[n % 2]))
    assert [app for app, _ in usage.users[""]] == list("accac")


@pytest.mark.parametrize("heading", ["state", "Status", "type", "app_state", "event_name"])
def test_unknown_words_that_may_be_events_stop_the_reading(read, heading):
    table = hourly(f"time,app,{heading}", lambda n, _: ("vorn", "hinten")[n % 2])
    with pytest.raises(FormatError, match="--opening"):
        read(table)
    assert len(read(table, openings=["vorn"]).users[""]) == 5
    categories = hourly(f"time,app,{heading}", lambda _, app: "game" if app == "a" else "tool")
    assert len(read(categories).users[""]) == 10
