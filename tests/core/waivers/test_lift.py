import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oomedic.config import Config
from oomedic.errors import InputError
from oomedic.waivers import require_waiver_files, runnable_id
from support.waived import CONFIG, ROOT, WAIVES, lift, tree_of

FILES = {
    f"{ROOT}/acc/test_m.py": "class TestM:\n    def test_a(self): ...\n",
    "tests/unittest/ops/test_o.py": "def test_b(): ...\n",
}
TEST = "acc/test_m.py::TestM::test_a"
UNIT = "unittest/ops/test_o.py::test_b"


def waived(folder, *entries):
    return tree_of(folder, {**FILES, WAIVES: "".join(f"{entry} SKIP (b)\n" for entry in entries)})


def left(tree):
    return tree.read(WAIVES).decode().replace(" SKIP (b)", "").splitlines()


def test_removes_the_verified_and_the_unscoped(tmp_path):
    stay = [f"full:DGX_H100/{TEST}[x]", f"full:sm100/{TEST}[x]", f"{TEST}[xy]", f"{TEST}b[x]"]
    tree = waived(tmp_path, f"{TEST}[x]", f"full:H100/{TEST}[x]", f"full:sm90/{TEST}[x]", *stay)
    lifted = lift(tree, f"{TEST}[x]", platforms=["H100", "sm90"])
    assert left(tree) == stay
    assert [waiver.platform for waiver in lifted.removed] == [None, "H100", "sm90"]
    assert [(kept.why, kept.still_applies) for kept in lifted.kept] == [
        ("DGX_H100 was not verified", False),
        ("sm100 was not verified", False),
    ]


@pytest.mark.parametrize(
    ("platform", "scope", "applies"),
    [
        ("DGX_B200-4_GPUs-1", "sm100", True),
        ("H200", "sm90", True),
        ("A100", "sm86", False),
        ("H100", "sm100", False),
        ("H100", "DGX_H100", False),
    ],
)
def test_an_architecture_s_waiver_stays_and_still_applies(tmp_path, platform, scope, applies):
    tree = waived(tmp_path, f"full:{scope}/{TEST}")
    lifted = lift(tree, TEST, platforms=[platform])
    assert (lifted.removed, [kept.still_applies for kept in lifted.kept]) == ((), [applies])


def test_what_covers_a_platform_that_failed_and_was_not_tried_stays(tmp_path):
    tree = waived(tmp_path, TEST, f"full:H100/{TEST}", f"full:sm90/{TEST}")
    skipped = (
        "import pytest\nclass TestM:\n    @pytest.mark.skip('OOM')\n    def test_a(self): ...\n"
    )
    tree_of(tmp_path, {f"{ROOT}/acc/test_m.py": skipped})
    lifted = lift(tree, TEST, platforms=["H100", "sm90"], unverified=["H200"])
    assert (left(tree), [*tree.edits]) == ([TEST, f"full:sm90/{TEST}"], [WAIVES])
    why = "it also covers H200, where CI failed and no trial passed"
    assert [(kept.why, kept.still_applies) for kept in lifted.kept] == [(why, True)] * 3


def test_a_stage_stands_for_its_platform(tmp_path):
    tree = waived(tmp_path, f"full:H100/{TEST}", f"full:DGX_H100/{TEST}")
    lift(tree, TEST, platforms=["DGX_H100-4_GPUs-PyTorch-1"])
    assert left(tree) == [f"full:H100/{TEST}"]


def test_a_test_without_parameters_means_all(tmp_path):
    tree = waived(tmp_path, f"{TEST}[x]", f"{TEST}[y z] TIMEOUT (90)", TEST, f"{TEST}2")
    lift(tree, TEST)
    assert left(tree) == [f"{TEST}2"]


@pytest.mark.parametrize(
    ("entry", "extent"),
    [
        (TEST, "all of the test's parameters"),
        ("acc/test_m.py::TestM", "the whole class"),
        ("acc/test_m.py", "the whole file"),
        ("acc", "the whole directory"),
        ('acc/test_m.py -m "part0"', "a selection of tests"),
        ("acc/test_m.py acc/test_n.py", "a selection of tests"),
    ],
)
def test_a_wider_waiver_stays_but_for_a_trial(tmp_path, entry, extent):
    tree = waived(tmp_path, entry, "other")
    [kept] = lift(tree, f"{TEST}[x]").kept
    assert (kept.why, kept.still_applies, tree.edits) == (f"it covers {extent}", True, {})
    lift(tree, f"{TEST}[x]", wider=True)
    assert left(tree) == ["other"]


@pytest.mark.parametrize("entry", [UNIT, f"test_unittests.py::test_unittests_v2[{UNIT}]"])
@pytest.mark.parametrize("test", [f"../../{UNIT}", f"test_unittests.py::test_unittests_v2[{UNIT}]"])
def test_a_wrapped_unit_test_goes_by_either_id(tmp_path, entry, test):
    tree = waived(tmp_path, entry, "unittest/ops")
    assert len(lift(tree, test).removed) == 1
    assert left(tree) == ["unittest/ops"]


@pytest.mark.parametrize("test", [TEST, f"{ROOT}/{TEST}"])
def test_needs_no_config(tmp_path, test):
    tree = waived(tmp_path, TEST, UNIT)
    lift(tree, test, config=Config())
    assert left(tree) == [UNIT]


def test_no_waiver_is_an_ordinary_case(tmp_path):
    tree = tree_of(tmp_path, FILES)
    lifted = lift(tree, TEST, config=Config())
    assert (lifted.removed, lifted.kept, tree.edits) == ((), (), {})


def test_a_configured_file_may_be_missing_only_at_an_older_commit(tmp_path):
    tree = tree_of(tmp_path, FILES)
    assert lift(tree, TEST).removed == ()
    with pytest.raises(InputError, match=r"waives\.txt, which is not there"):
        require_waiver_files(tree, CONFIG)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"{TEST}[a b] ISOLATION TIMEOUT (90)", f"{TEST}[a b]"),
        (f"A10-PyTorch-1/{TEST}", TEST),
        (f"/builds/engine/{ROOT}/{TEST}", TEST),
        (UNIT, f"../../{UNIT}"),
        (f"test_unittests.py::test_unittests_v2[{UNIT}[1]]", f"../../{UNIT}[1]"),
        ("acc/test_m.py::TestM", None),
        ("acc/test_m.py", None),
        (f'{UNIT} -k "slow"', None),
        ("acc/test_gone.py::test_a", None),
        ("../../../../../etc/test_m.py::test_a", None),
    ],
)
def test_makes_an_id_runnable(tmp_path, text, expected):
    test = runnable_id(tree_of(tmp_path, FILES), CONFIG, text)
    assert (test and str(test)) == expected


def test_a_class_that_failed_in_its_set_up_stands_for_its_first_test(tmp_path):
    source = "from acc.test_m import TestM as Base\nclass TestN(Base):\n    def test_z(self): ...\n"
    tree = tree_of(tmp_path, {**FILES, f"{ROOT}/test_n.py": source})
    test = runnable_id(tree, CONFIG, "test_n.py::TestN", or_first=True)
    assert str(test) == "test_n.py::TestN::test_a"


OWN = st.sampled_from([f"{TEST} SKIP", f"  full:H100/{TEST}[1]  XFAIL (x) # y"]).map(str.encode)
OTHERS = st.sampled_from([f"# {TEST} SKIP", f"full:B200/{TEST} SKIP", f"{TEST}_2 SKIP", TEST])
NOISE = st.binary(max_size=20).map(lambda raw: b"x" + raw.translate(None, b"\r\n"))
ENDS = st.sampled_from([b"\n", b"\r\n"])
LINE = st.tuples(st.just(True), OWN, ENDS) | st.tuples(
    st.just(False), OTHERS.map(str.encode) | NOISE | st.just(b""), ENDS
)


@settings(derandomize=True, deadline=None, max_examples=80)
@given(lines=st.lists(LINE, max_size=8), mark=st.sampled_from([b"", b"\xef\xbb\xbf"]))
def test_removal_keeps_every_other_byte(tmp_path_factory, lines, mark):
    content = mark + b"".join(text + end for _, text, end in lines)
    tree = tree_of(tmp_path_factory.mktemp("repo"), {**FILES, WAIVES: content})
    lift(tree, TEST)
    assert tree.read(WAIVES) == mark + b"".join(text + end for own, text, end in lines if not own)
