import os
from dataclasses import dataclass, field

import numpy as np
import pytest
import shamirs
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare, hypergeom

from fedpriv.secagg import Aggregation, Graph, Host, Request, Stage, Tolerance
from fedpriv.secagg.graph import degree_and_threshold, portion
from fedpriv.secagg.mail import PAIR_MASKS, SELF_MASK
from fedpriv.secagg.primitives import KEY_BYTES, PRIME, SHARE_BYTES, KeyPair, add_masks, combine, split


@dataclass
class Federation:
    """Clients that vanish at the stages in `leaves`."""

    graph: Graph
    leaves: dict = field(default_factory=dict)
    host: Host = field(default_factory=Host)
    asked: list = field(default_factory=list)

    def __post_init__(self):
        self.server = Aggregation.open(self.graph, self.ask)

    def ask(self, request):
        self.asked.append(request.stage)
        mail = {client: letters for client, letters in request.mail.items() if self.stays(client, request.stage)}
        return self.host.answer(Request(request.stage, request.threshold, mail))

    def stays(self, client, stage):
        return self.leaves.get(client, 9) > stage

    def masked(self, vectors, binding=lambda client: b""):
        sent = {client: vectors[client].copy() for client in self.server.inboxes if self.stays(client, Stage.UPDATE)}
        members, inboxes = self.host.members, self.server.inboxes
        return {c: vector for c, vector in sent.items() if members[c].mask(inboxes[c], binding(c), vector)}

    def sum(self, vectors, binding=lambda client: b""):
        sent = self.masked(vectors, binding)
        total = sum(sent.values(), np.zeros_like(vectors[0]))
        return total if self.server.unmask(total, {client: binding(client) for client in sent}) else None


def drawn(clients, seed=0, **tolerance):
    return Graph.draw(np.arange(clients), Tolerance(**tolerance), np.random.default_rng(seed))


def random_vectors(clients, size=16, word=np.uint32):
    return np.random.default_rng(1).integers(0, np.iinfo(word).max, (clients, size), word, endpoint=True)


@pytest.mark.parametrize("stages", [*([stage] for stage in Stage), list(Stage)], ids=[*Stage.__members__, "MIXED"])
@settings(max_examples=8, deadline=None, derandomize=True, database=None)
@given(clients=st.integers(1, 30), seed=st.integers(0, 2**32), word=st.sampled_from([np.uint32, np.uint64]))
def test_the_sum_is_exact_when_three_in_ten_drop_out(stages, clients, seed, word):
    check_exact(drawn(clients, seed, dropouts=0.3, colluders=0.1), stages, seed, word)


def test_the_sum_is_exact_on_a_sparse_graph():
    graph = drawn(100, dropouts=0.3)
    assert graph.degree < 70
    check_exact(graph, list(Stage), 0, np.uint32)


def check_exact(graph, stages, seed, word):
    clients, generator = len(graph.circle), np.random.default_rng(seed)
    gone = generator.choice(clients, portion(0.3, clients), replace=False).tolist()
    federation = Federation(graph, {client: generator.choice(stages) for client in gone})
    vectors = random_vectors(clients, word=word)
    delivered = [client for client in range(clients) if federation.stays(client, Stage.UPDATE)]
    assert np.array_equal(federation.sum(vectors, lambda client: b"model"), vectors[delivered].sum(0, dtype=word))


def test_the_sum_is_exact_when_each_stage_in_turn_loses_three_in_ten_of_those_left():
    stages = np.repeat(list(Stage), [12, 8, 6, 4])  # of 40, 28, 20 and 14
    vectors = random_vectors(40)
    total = Federation(drawn(40, dropouts=0.75), dict(enumerate(stages))).sum(vectors)
    assert np.array_equal(total, vectors[26:].sum(0, dtype=np.uint32))


@pytest.mark.parametrize("stage", Stage)
def test_one_dropout_too_many_loses_the_sum_and_no_share_is_asked_for_in_vain(stage):
    federation = Federation(drawn(10, dropouts=0.3), dict.fromkeys(range(4), stage))
    assert federation.sum(random_vectors(10)) is None
    assert (Stage.UNMASKING in federation.asked) == (stage == Stage.UNMASKING)


def test_the_quorum_holds_even_where_the_shares_would_suffice():
    federation = Federation(Graph(np.arange(10), 9, threshold=2, quorum=8), dict.fromkeys(range(3), Stage.UPDATE))
    assert federation.sum(random_vectors(10)) is None
    assert Stage.UNMASKING not in federation.asked


def test_a_secret_with_too_few_holders_left_loses_the_sum():
    graph = Graph(np.arange(10), degree=2, threshold=2, quorum=5)
    assert Federation(graph, {0: Stage.UNMASKING, 2: Stage.UNMASKING}).sum(random_vectors(10)) is None


def test_a_vector_stays_uniform_to_a_server_that_has_either_secret():
    federation = Federation(drawn(3))
    masked, member = federation.masked(np.zeros((3, 4096), np.uint32))[0], federation.host.members[0]
    own = [(member.self_secret, False)]
    pairs = [(KeyPair(member.pair_secret).agree(key), False) for key in member.roster.values()]
    for known in ([], own, pairs):
        left = masked.copy()
        add_masks(left, known, b"")
        assert chisquare(np.bincount(left.view(np.uint8), minlength=256)).pvalue > 1e-9
    add_masks(masked, own + pairs, b"")
    assert not masked.any()


def test_masks_bound_to_different_models_do_not_cancel():
    vectors = random_vectors(6)
    total = Federation(drawn(6)).sum(vectors, lambda client: b"dead" if client else b"live")
    assert (total != vectors.sum(0, dtype=np.uint32)).all()


def ready(clients=5):
    federation = Federation(drawn(clients, dropouts=0.4))
    federation.masked(random_vectors(clients))
    return federation, federation.host.members[0], dict.fromkeys(range(clients), SELF_MASK)


def test_a_client_never_reveals_both_kinds_of_share():
    _, member, everyone = ready()
    assert len(member.reveal(everyone)[1]) == SHARE_BYTES
    assert member.reveal(everyone | {1: PAIR_MASKS}) is None
    assert member.share({peer: os.urandom(64) for peer in range(1, 5)}) is None  # nor can it be wound back
    assert not member.mask({}, b"", np.zeros(1, np.uint32))
    assert member.reveal(everyone | {1: PAIR_MASKS}) is None


@pytest.mark.parametrize(
    "change", [{0: PAIR_MASKS}, dict.fromkeys([1, 2, 3], PAIR_MASKS), {7: SELF_MASK}, {1: SELF_MASK + PAIR_MASKS}]
)
def test_a_client_refuses_to_be_called_gone_or_nearly_alone_and_any_malformed_request(change):
    _, member, everyone = ready()
    assert member.reveal(everyone | change) is None


def test_a_client_masks_once_and_only_with_enough_sound_mail():
    federation, vector = Federation(drawn(5, dropouts=0.4)), np.zeros(4, np.uint32)
    members, inboxes = federation.host.members, federation.server.inboxes
    assert not members[0].mask({1: inboxes[0][1]}, b"", vector)
    assert not members[1].mask(inboxes[1] | {2: inboxes[1][2][::-1]}, b"", vector)
    assert not members[2].mask(inboxes[2] | {3: inboxes[3][2]}, b"", vector)  # its own letter, sent back
    assert not vector.any()
    assert members[3].mask(inboxes[3], b"", vector)
    assert not members[3].mask(inboxes[3], b"", vector)


def test_the_server_holds_no_secret_and_no_open_share():
    federation, *_ = ready()
    server = federation.server
    held = b"".join(
        [*server.keys.values(), *(letter for inbox in server.inboxes.values() for letter in inbox.values())]
    )
    for member in federation.host.members.values():
        hidden = [member.self_secret, member.pair_secret, member.sealing_secret, *member.seals.values()]
        assert not any(secret in held for secret in hidden + [share[:SHARE_BYTES] for share in member.shares.values()])


@pytest.mark.parametrize(("count", "threshold"), [(1, 1), (5, 1), (5, 5), (30, 17)])
def test_shares_combine_as_the_library_combines_them(count, threshold):
    secret = os.urandom(16)
    shares = split(secret, count, threshold)[::-1]
    theirs = [shamirs.share(int.from_bytes(share[:4]), int.from_bytes(share[4:]), PRIME) for share in shares]
    assert combine(shares[:threshold]) == secret == shamirs.interpolate(theirs[:threshold]).to_bytes(16)
    assert threshold == 1 or shamirs.interpolate(theirs[: threshold - 1]).to_bytes(17)[1:] != secret


def test_a_members_secrets_take_the_full_threshold_of_its_shares():
    federation, member, _ = ready(10)
    threshold, held = federation.graph.threshold, [each.shares[0] for each in federation.host.members.values()]
    assert threshold == 6
    for start, secret in ((0, member.self_secret), (SHARE_BYTES, member.pair_secret)):
        shares = [both[start : start + SHARE_BYTES] for both in held]
        points = [shamirs.share(int.from_bytes(share[:4]), int.from_bytes(share[4:]), PRIME) for share in shares]
        assert shamirs.interpolate(points[:threshold]) == int.from_bytes(secret)
        assert shamirs.interpolate(points[: threshold - 1]) != int.from_bytes(secret)


def test_colluders_with_adjacent_ids_are_scattered_over_the_circle():
    colluders = range(900, 1000)
    graphs = [drawn(1000, seed, dropouts=0.1, colluders=0.1) for seed in range(2)]
    for graph in graphs:  # side by side, they would hold enough of each other's shares
        assert max(np.isin(peers, colluders).sum() for peers in graph.neighbors.values()) < graph.threshold
    assert graphs[0].neighbors[0] != graphs[1].neighbors[0]


@pytest.mark.parametrize("clients", [100, 1000, 100_000])
@pytest.mark.parametrize(("dropouts", "colluders"), [(0, 0.1), (0.3, 0.05), (0.2, 0.2)])
def test_degree_and_threshold_meet_the_tail_bounds(clients, dropouts, colluders):
    degree, threshold = degree_and_threshold(clients, Tolerance(dropouts=dropouts, colluders=colluders))
    alive = min(round((1 - dropouts) * clients), clients - 1)
    breached = hypergeom(clients - 1, round(colluders * clients), degree).pmf(np.arange(threshold, degree + 1)).sum()
    assert clients * (breached + (dropouts + colluders) ** (degree / 2)) < 2**-40
    assert clients * hypergeom(clients - 1, alive, degree).pmf(np.arange(threshold)).sum() < 2**-30
    assert degree < min(clients - 1, 250)


@pytest.mark.parametrize("clients", [1, 2, 3, 4, 9, 60])
def test_the_graph_is_regular_and_symmetric(clients):
    graph = drawn(clients)
    edges = {(client, peer) for client, peers in graph.neighbors.items() for peer in peers if peer != client}
    assert len(edges) == clients * graph.degree
    assert edges == {(peer, client) for client, peer in edges}


def test_colluders_beyond_the_tolerance_learn_just_the_sums_that_crowds_names():
    graph, colluders = Graph(np.arange(16), degree=4, threshold=3, quorum=16), [0, 1, 3, 9, 10]
    crowds = graph.crowds(range(16), colluders)
    assert sorted(crowd.tolist() for crowd in crowds) == [[2], [4, 5, 6, 7, 8], [11, 12, 13, 14, 15]]
    assert len(graph.crowds(range(16), [0, 8])) == 1
    assert [2] in [crowd.tolist() for crowd in Graph(np.arange(16), 6, 3, 16).crowds(range(16), [0, 1, 3])]

    federation, vectors = Federation(graph), random_vectors(16)
    masked, members = federation.masked(vectors), federation.host.members
    pairs = {client: KeyPair(members[client].pair_secret) for client in colluders}
    pairs[2] = KeyPair(combine([members[holder].shares[2][SHARE_BYTES:] for holder in (0, 1, 3)]))
    keys = {client: both[KEY_BYTES:] for client, both in federation.server.keys.items()}
    for crowd in crowds:
        total = sum(masked[client] for client in crowd)
        for client in crowd.tolist():
            outside = [peer for peer in graph.neighbors[client] if peer not in crowd]
            seeds = [
                (pairs[p].agree(keys[client]) if p in pairs else pairs[client].agree(keys[p]), p < client)
                for p in outside
            ]
            add_masks(total, [(members[client].self_secret, False), *seeds], b"")  # self masks are revealed anyway
        assert np.array_equal(total, vectors[crowd].sum(0, dtype=np.uint32))
