import numpy as np
import pytest

from nobias_ppl.errors import InputError
from nobias_ppl.tracks.readers.read_tracks import read_tracks

PARTICLES = """<particle><detection t="0" x="1" y="2" z="0"/><detection t="1" x="2" y="3" z="0"/>
<detection t="3" x="4" y="4" z="0"/></particle>
<particle><detection t="0" x="9" y="9"/></particle>"""
TRACKS = f'<Tracks spaceUnits="µm" frameInterval="60.0" timeUnits="ms">{PARTICLES}</Tracks>'


def session(visible=(4,)):
    """Track 4 splits after spot 1 and merges at spot 4. Each spot's x is its id."""
    frames = [0, 1, 2, 2, 3, 5, 0, 1, 7]
    spots = "".join(
        f'<Spot ID="{spot}" FRAME="{frame}" POSITION_X="{spot}" POSITION_Y="0"/>'
        for spot, frame in enumerate(frames)
    )
    edges = {4: [(1, 0), (1, 2), (1, 3), (2, 4), (3, 4), (4, 5)], 6: [(6, 7)]}
    tracks = "".join(
        f'<Track TRACK_ID="{track}">'
        + "".join(f'<Edge SPOT_SOURCE_ID="{a}" SPOT_TARGET_ID="{b}"/>' for a, b in pairs)
        + "</Track>"
        for track, pairs in edges.items()
    )
    kept = "".join(f'<TrackID TRACK_ID="{track}"/>' for track in visible)
    return (
        '<TrackMate><Model spatialunits="micron" timeunits="sec">'
        f"<AllSpots>{spots}</AllSpots><AllTracks>{tracks}</AllTracks>"
        f"<FilteredTracks>{kept}</FilteredTracks></Model>"
        '<Settings><ImageData pixelwidth="0.1" timeinterval="0.02"/></Settings></TrackMate>'
    )


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "cell.xml").write_text(text, encoding="utf-8")
        return read_tracks(tmp_path / "cell.xml", **options)

    return read


def test_exported_tracks_in_milliseconds(read):
    tracks = read(TRACKS)
    assert tracks.frame_interval == 0.06
    assert list(tracks.frames) == [0, 1, 3, 0]
    np.testing.assert_array_equal(tracks.positions, [[1, 2], [2, 3], [4, 4], [9, 9]])


def test_the_isbi_export_states_no_units(read):
    text = f"<root><TrackContestISBI2012>{PARTICLES}</TrackContestISBI2012></root>"
    with pytest.raises(InputError, match="--unit.*--frame-interval"):
        read(text)
    assert list(read(text, unit="um", frame_interval=1).starts) == [0, 3, 4]


def test_a_session_is_cut_at_its_forks_and_filtered(read):
    tracks = read(session())
    paths = [list(path) for path in np.split(tracks.positions[:, 0], tracks.starts[1:-1])]
    assert paths == [[0, 1], [1, 2, 4], [1, 3, 4], [4, 5]]
    assert list(tracks.names) == ["4_part1", "4_part2", "4_part3", "4_part4"]
    assert tracks.frame_interval == 0.02
    assert read(session(visible=(4, 6))).names[-1] == "6"


LAUGHS = '<!DOCTYPE a [<!ENTITY a "ha"><!ENTITY b "&a;&a;&a;">]><Tracks spaceUnits="&b;"/>'
REFUSED = [
    (session(visible=()), "FilteredTracks"),
    (session().replace('TARGET_ID="5"', 'TARGET_ID="99"'), "do not match"),
    (
        session().replace(
            'TARGET_ID="5"/>', 'TARGET_ID="5"/><Edge SPOT_SOURCE_ID="2" SPOT_TARGET_ID="3"/>'
        ),
        "track '4'",
    ),
    (session().replace("0.02", "1.0"), "--frame-interval"),
    (TRACKS.replace('"ms"', '"frames"'), "--frame-interval"),
    (TRACKS.replace('t="3"', 't="1"'), "track '0' has two spots"),
    (TRACKS.replace('x="4"', 'x="four"'), "x='four'"),
    (TRACKS[:-30], "truncated"),
    ("<Tracks/>", "no <particle>"),
    ("<html><body/></html>", "not TrackMate's"),
    ("<Tracks>" + "<a>" * 1000, "nested"),
    (LAUGHS, "entities"),
]


@pytest.mark.parametrize(("text", "cause"), REFUSED, ids=[cause for _, cause in REFUSED])
def test_bad_xml_names_the_file_and_the_cause(read, text, cause):
    with pytest.raises(InputError, match=f"cell.xml: .*{cause}"):
        read(text)


def test_an_external_entity_is_not_read(read, tmp_path):
    (tmp_path / "other.txt").write_text(PARTICLES)
    entity = f'<!DOCTYPE a [<!ENTITY e SYSTEM "{(tmp_path / "other.txt").as_uri()}">]>'
    with pytest.raises(InputError, match="entities"):
        read(entity + TRACKS.replace(PARTICLES, "&e;"))
