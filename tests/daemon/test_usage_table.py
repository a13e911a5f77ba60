import gzip
import io
import tarfile

import pytest

from dipecs_daemon import usage_cells
from dipecs_daemon.errors import BadInput
from dipecs_daemon.usage_cells import MAX_LINE_CHARS
from dipecs_daemon.usage_table import MAX_PROBLEMS, read_usage
from dipecs_daemon.usage_times import DateOrder

#: 2024-03-31 17:45:00 UTC
T = 1_711_907_100_000
PLAIN = "user,time,app\nu1,2024-03-31 17:45:00,kate\nu1,2024-03-31 17:46:00,Café\n"
USES = [("kate", T), ("Café", T + 60_000)]


@pytest.fixture
def read(tmp_path):
    def read(content, *order):
        path = tmp_path / "usage"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_usage(path, *order)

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
    ["soon", "17:45", "2024-02-30", "31/03/2024 25:00", "1.71191E+12", "nan", "31.3.2024 1:00 EST"],
)
def test_a_time_that_cannot_be_known_is_a_bad_row(read, time):
    usage = read(f"time;app\n{time};kate\n")
    assert (usage.users, usage.invalid) == ({}, 1)


def test_an_ambiguous_date_is_refused_with_its_line_and_the_fix(read):
    table = "time,app\n01/01/2024,a\n01/02/2024,b\n"
    with pytest.raises(BadInput, match=r"01/02/2024 on line 3 .*--date-order"):
        read(table)
    orders = DateOrder.DAY_FIRST, DateOrder.MONTH_FIRST
    days = {order: (uses := read(table, order).users[""])[1][1] - uses[0][1] for order in orders}
    assert days == {"dmy": 31 * 86_400_000, "mdy": 86_400_000}


@pytest.mark.parametrize("mark", "-/.")
def test_a_short_year_that_may_come_first_is_refused_until_the_order_is_given(read, mark):
    table = "time,app\n24-03-15 08:00,a\n24-03-16 08:00,b\n".replace("-", mark)
    with pytest.raises(BadInput, match=r"on line 2 could have the year first.*ymd"):
        read(table)
    assert read(table, DateOrder.YEAR_FIRST).users[""][0] == ("a", 1_710_489_600_000)


def test_one_clear_date_settles_the_others_and_two_that_disagree_are_refused(read):
    table = "time,app\n02/01/2024,feb\n01/13/2024,jan\n"
    assert [app for app, _ in read(table).users[""]] == ["jan", "feb"]
    with pytest.raises(BadInput, match=r"line 4 has the day first.*line 3 has the month first"):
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
    usage = read(f"date,time,app\n2024-03-31,{time},kate\n")
    assert (usage.users.get("", []), usage.invalid) == (uses, 1 - len(uses))


def test_an_event_in_another_case_or_width_is_still_an_opening(read):
    usage = read("time,app,event\n1,a,OPENED\n2,b,\uff2fpened\n3,c,Closed\n")
    assert [app for app, _ in usage.users[""]] == ["a", "b"]


@pytest.mark.parametrize(
    ("table", "doubt"),
    [
        ("time,app\n1,kate\n2,Kate\n", "Kate and kate count as two apps"),
        ("user,time,app\nu1,1,a\nU1,2,b\n", "U1 and u1 count as two users"),
        ("time,app,event\n1,a,started\n2,a,stopped\n", "every row counts as a use"),
    ],
    ids=range(3),
)
def test_what_may_be_meant_another_way_is_kept_and_named(read, table, doubt):
    usage = read(table)
    assert sum(map(len, usage.users.values())) == 2
    assert [doubt in each for each in usage.doubts] == [True]


@pytest.mark.parametrize("pack", [lambda text: gzip.compress(text.encode()), tar], ids=range(2))
def test_an_archive_that_expands_past_the_limit_is_refused(read, monkeypatch, pack):
    monkeypatch.setattr(usage_cells, "MAX_EXPANDED_BYTES", 2**16)
    assert read(pack(PLAIN)).users == {"u1": USES}
    with pytest.raises(BadInput, match="expands past"):
        read(pack(PLAIN + "\n" * 2**16))


def test_a_stray_quote_swallows_no_rows(read):
    uses = read('time\tapp\n1\t"ls\n2\tcd\n3\tvi"\n').users[""]
    assert [app for app, _ in uses] == ['"ls', "cd", 'vi"']


def test_names_in_another_encoding_stay_distinct(read):
    assert len(dict(read("time,app\n1,é\n2,è\n".encode("cp1252")).users[""])) == 2


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "add a header"),
        ("u1,2024-03-31,kate\n", "add a header"),
        ("time,app,App\n", "line 1 names two app columns"),
        (PLAIN.encode("utf-16"), "save it as CSV or TSV in UTF-8"),
        (gzip.compress(PLAIN.encode())[:-12], "cut short"),
        (PLAIN + "x" * (MAX_LINE_CHARS + 1), "line 4 has over"),
    ],
    ids=range(6),
)
def test_a_file_that_is_no_table_is_refused_with_the_cause(read, content, cause):
    with pytest.raises(BadInput, match=cause):
        read(content)
