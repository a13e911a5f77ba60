import functools

import attrs
from hypothesis import given, settings
from hypothesis import strategies as st

from dipecs_core.catalog.profiles import MAX_RANGES, refine
from dipecs_spec.codec import from_json, to_json
from dipecs_spec.host.ranges import merge, subtract, total, within
from dipecs_spec.profiles import (
    MAX_PROFILE_BYTES,
    MAX_PROFILE_FILES,
    MAX_PROFILE_LOOKUPS,
    AppLayout,
    FileRanges,
    LaunchObservation,
    LaunchProfile,
    in_order_of_use,
)

MIB = 1 << 20
WHOLE = ((0, 100 * MIB),)


def file(path, *ranges, version=1):
    return FileRanges(path=path, size=100 * MIB, mtime_ns=version, ranges=ranges)


def launch(*files, cached=(), read=0, executable="/app", **more):
    return LaunchObservation(
        app="app",
        uid=1000,
        started_ms=0,
        executable=executable,
        files=files,
        cached=tuple(cached),
        read_bytes=read,
        **more,
    )


def learn(*launches, old=None):
    return functools.reduce(refine, launches, old)


def ranges(profile):
    return {file.path: file.ranges for file in profile.files}


APP, LIBRARY, DATA = file("/app", (0, MIB)), file("/library", (0, MIB)), file("/data")
COLD = launch(
    APP, LIBRARY, DATA, cached=[file("/app", (0, 3 * MIB)), file("/data", (MIB, MIB))], read=5 * MIB
)
LEARNED = {"/app": ((0, 3 * MIB),), "/library": ((0, MIB),), "/data": ((MIB, MIB),)}


def test_a_cold_launch_gives_all_that_it_read():
    profile = learn(COLD)
    assert (ranges(profile), profile.launches, profile.executable) == (LEARNED, 1, "/app")


def test_a_warm_first_launch_gives_what_it_touched_and_its_surroundings():
    profile = learn(launch(APP, DATA, cached=[file("/app", *WHOLE), file("/data", (0, MIB))]))
    assert ranges(profile) == {"/app": ((0, MIB + MIB // 4),), "/data": ((0, MIB),)}


def test_a_document_opened_once_does_not_stay():
    with_document = attrs.evolve(COLD, files=(*COLD.files, file("/letter", (0, MIB))))
    assert "/letter" in ranges(learn(with_document))
    assert ranges(learn(with_document, COLD)) == LEARNED
    warm = attrs.evolve(COLD, read_bytes=0)
    assert ranges(learn(COLD, with_document, warm, warm)).keys() == LEARNED.keys()


def test_a_warm_launch_that_saw_less_does_not_shrink_a_cold_profile():
    glimpse = launch(file("/app", (0, 4096)), LIBRARY, cached=[file("/app", *WHOLE)])
    assert ranges(learn(COLD, glimpse)) == LEARNED


def test_a_file_that_shows_only_while_the_disk_is_slow_outlasts_many_warm_launches():
    cold = attrs.evolve(COLD, files=(APP, attrs.evolve(DATA, elusive=True)))
    assert "/data" in ranges(learn(cold, *[launch(APP)] * 12))
    assert "/data" not in ranges(learn(cold, *[launch(APP)] * 16))
    assert "/data" not in ranges(learn(cold, launch(APP, saw_every_open=True)))


def test_a_launch_that_only_printed_its_version_costs_little():
    version = launch(APP, saw_every_open=True)
    assert ranges(learn(COLD, version, version)) == LEARNED


def test_cached_pages_that_the_launch_did_not_read_are_no_proof_of_use():
    warmed = attrs.evolve(
        COLD, cached=(file("/app", *WHOLE), file("/data", *WHOLE)), read_bytes=4096
    )
    assert ranges(learn(COLD, warmed)) == LEARNED
    aged = ranges(learn(COLD, *[warmed] * 7))
    assert aged == LEARNED | {"/app": ((0, MIB + MIB // 4),)}


def test_what_a_warmed_launch_still_had_to_read_is_added():
    more = attrs.evolve(COLD, cached=(file("/data", (MIB, 40 * MIB)),), read_bytes=39 * MIB)
    assert ranges(learn(COLD, more))["/data"] == ((MIB, 40 * MIB),)


def test_an_upgrade_is_relearned_and_dead_entries_go():
    old = learn(COLD, COLD, COLD)
    replaced = launch(file("/app", (9 * MIB, MIB), version=2), LIBRARY)
    assert ranges(refine(old, replaced)) == {"/app": ((9 * MIB, MIB),), "/library": ((0, MIB),)}
    moved = refine(old, launch(file("/v2/app", (0, MIB)), LIBRARY, executable="/v2/app"))
    assert (list(ranges(moved)), moved.executable) == (["/library", "/v2/app"], "/v2/app")


def test_an_early_look_makes_the_app_warmable_and_is_not_counted():
    early = launch(APP, provisional=True)
    assert ranges(learn(early)) == {"/app": APP.ranges}
    assert learn(early, COLD, early, COLD) == learn(COLD, COLD)


def test_a_launch_that_showed_nothing_changes_nothing():
    assert learn(COLD, launch()) == learn(COLD)
    assert learn(launch()) == LaunchProfile(executable="/app")


def test_a_profile_is_bounded():
    scattered = file("/scattered", *[(n * 2048, 1024) for n in range(40_000)])
    profile = learn(launch(scattered, *(file(f"/{n}", *WHOLE) for n in range(30))))
    assert sum(len(file.ranges) for file in profile.files) <= MAX_RANGES
    assert sum(total(file.ranges) for file in profile.files) == MAX_PROFILE_BYTES
    many = learn(launch(*(file(f"/{n}", (0, 1)) for n in range(5000))))
    assert len(many.files) == MAX_PROFILE_FILES


files = st.lists(
    st.builds(
        FileRanges,
        path=st.sampled_from(["/app", "/a", "/b"]),
        size=st.sampled_from([0, 5 * MIB]),
        mtime_ns=st.integers(0, 1),
        ranges=st.lists(st.tuples(*[st.integers(-1, 6 * MIB)] * 2), max_size=3).map(tuple),
    ),
    unique_by=lambda file: file.path,
)
launches = st.builds(
    lambda used, **more: launch(*used, **more),
    files,
    cached=files,
    read=st.none() | st.integers(0, 9 * MIB),
    provisional=st.booleans(),
)


@settings(max_examples=30)
@given(st.lists(launches, min_size=1, max_size=6))
def test_any_history_gives_a_storable_profile_that_holds_what_was_last_touched(history):
    profile = learn(*history)
    assert from_json(to_json(profile), LaunchProfile) == profile
    assert all(file.ranges == within(file.ranges, file.size) for file in profile.files)
    for used in history[-1].files:
        assert not subtract(
            within(used.ranges, used.size), merge(ranges(profile).get(used.path, ()))
        )


def test_parts_of_files_come_in_the_order_of_use_averaged_over_launches():
    def ranked(start, end, library):
        app = attrs.evolve(file("/app", (0, 2 * MIB)), first_use=((0, start), (MIB, end)))
        return launch(app, attrs.evolve(LIBRARY, first_use=((0, library),)), file("/new", (0, 1)))

    parts = in_order_of_use(learn(ranked(0, 9000, 1000), ranked(0, 4000, 5000)))
    assert [(file.path, part) for file, part in parts] == [
        ("/app", ((0, MIB),)),
        ("/library", ((0, MIB),)),
        ("/app", ((MIB, MIB),)),
        ("/new", ((0, 1),)),
    ]


def test_folders_and_probes_go_after_two_launches_without_them():
    other = attrs.evolve(COLD, heard_opens=True)
    looking = attrs.evolve(other, folders=("/usr/share/fonts",), probes=("/etc/app.conf",))
    version = launch(APP, heard_opens=True)
    for later in ([other], [other, looking, other], [version] * 2, [COLD] * 6):
        profile = learn(looking, *later)
        assert (profile.folders, profile.probes) == (looking.folders, looking.probes)
    for later in ([other] * 2, [COLD] * 7):
        profile = learn(looking, *later)
        assert profile.folders == profile.probes == profile.unconfirmed == ()


def test_only_the_apps_own_folders_and_probes_are_kept():
    layout = AppLayout(homes=("/home/a",), base_folders=("/home/a/.config",))
    own = ("/home/a/.config/app", "/usr/share/app")
    private = ("/home/a", "/home/a/Taxes", "/home/a/.config/other", "/home/a/.ssh")
    probes = ("/etc/app.conf", "/home/a/.fonts/.uuid", "/home/a/opt/app/plugins")
    layout = attrs.evolve(layout, executables=("/home/a/opt/app/app",))
    typed = ("/usr/share/app/divorce.pdf", "/home/a/.config/app/plan.xcf.lock2", "/home/a/new")
    seen = launch(
        APP,
        file("/home/a/plan.xcf", (0, 1)),
        file("/home/a/.config/app/ui/rc", (0, 1)),
        folders=(*own, *private, "/home/a/.config/app/divorce"),
        probes=(*probes, *typed, "/home/a/.config/app/divorce", "/home/a/.config/app/fonts/x"),
        layout=layout,
    )
    profile = learn(seen)
    assert (profile.folders, profile.probes) == (own, probes)
    stored = attrs.evolve(profile, folders=seen.folders, probes=seen.probes)
    profile = learn(attrs.evolve(seen, folders=(), probes=()), old=stored)
    assert (profile.folders, profile.probes) == (own, probes)


def test_names_of_sites_and_accounts_stay_out_and_stored_ones_go():
    home = "/home/a@corp.example"
    layout = AppLayout(homes=(home,), base_folders=(f"{home}/.cache",))
    private = ("https+++b.example/ls", "https_b.example_0.indexeddb.leveldb/LOG", "me@host")
    private = [file(f"{home}/.cache/app/{name}", (0, 1)) for name in (*private, "me@163.com/db")]
    plain = ("icon@2x.svg", "pkg@1.2.3/index", "http_cache/index", "libc++.dat")
    plain = [APP, *(file(f"{home}/.cache/app/{name}", (0, 1)) for name in plain)]
    plain.append(file("/usr/share/locale/sr@latin/app.mo", (0, 1)))
    site = (f"{home}/.cache/app/https+++b.example",)
    stored = LaunchProfile(files=tuple(private), folders=site, probes=site)
    for old, unattended in ((None, True), (None, False), (stored, True)):
        seen = launch(*plain, *private, folders=site, layout=layout, unattended=unattended)
        profile = learn(seen, old=old)
        assert set(ranges(profile)) == {each.path for each in plain}
        assert profile.folders == profile.probes == ()


def test_folders_and_probes_are_bounded():
    paths = tuple(f"/usr/{number}" for number in range(5000))
    profile = learn(launch(APP, folders=paths, probes=paths))
    assert len(profile.folders) + len(profile.probes) == MAX_PROFILE_LOOKUPS


def test_a_large_range_that_only_we_read_decays():
    large = attrs.evolve(COLD, cached=(file("/data", (0, 40 * MIB)),), read_bytes=40 * MIB)
    hidden = attrs.evolve(large, read_bytes=0, copied_bytes=40 * MIB)
    assert ranges(learn(large, *[hidden] * 7))["/data"] == ((0, 40 * MIB),)
    assert "/data" not in ranges(learn(large, *[attrs.evolve(hidden, copied_bytes=MIB)] * 7))


def test_a_file_that_is_no_longer_opened_goes_soon_unless_it_came_first():
    def after_two_launches_without(rank):
        brief = attrs.evolve(DATA, elusive=True, first_use=((0, rank),))
        cold = attrs.evolve(COLD, files=(APP, brief))
        return ranges(learn(cold, *[launch(APP, heard_opens=True)] * 2))

    assert "/data" in after_two_launches_without(rank=10)
    assert "/data" not in after_two_launches_without(rank=5000)


def test_a_launch_from_a_compressed_disk_counts_as_cold():
    more = attrs.evolve(COLD, cached=(file("/data", (0, 38 * MIB)),), read_bytes=8 * MIB)
    assert ranges(learn(COLD, more))["/data"] == ((MIB, MIB),)
    compressed = attrs.evolve(more, compressed=("/data",))
    assert ranges(learn(COLD, compressed))["/data"] == ((0, 38 * MIB),)


def test_a_short_run_after_an_upgrade_keeps_the_other_files():
    upgraded = file("/app", (0, MIB), version=2)
    many = [file(f"/usr/{number}", (0, 4096)) for number in range(5)]
    for others in (many, [file("/usr/large", (0, 50 * MIB))]):
        for provisional in (False, True):
            short = launch(upgraded, heard_opens=True, provisional=provisional)
            profile = learn(launch(APP, *others), short)
            assert ranges(profile) == {each.path: each.ranges for each in (upgraded, *others)}
