"""A new defense beside no defense and DP, under attacks that adapt to it: python examples/new_defense.py"""

import fedpriv


class Squash(fedpriv.Defense):
    def transform(self, update, key, memory):  # what a client sends
        return self.surrogate(update) + 0.05 * key.normal(len(update)).to(update)

    def surrogate(self, update):  # the same without the noise, for the attacks to solve through
        return 0.2 * (update / 0.2).tanh()


result = fedpriv.run(
    scenario="dp_placement",  # for its federation, in which the two baselines' rates were tuned
    about={"title": "Does Squash work?", "question": "What does it stop and cost?", "note": "It is not tuned."},
    parties={"malicious": {"server": "imprint", "server.victims": 5, "first_round": 10}},
    arms={
        "undefended": {"algorithm.lr": 0.25},
        "squash": {"defense": Squash(), "algorithm.lr": 0.25},
        "dp": {"privacy": fedpriv.Distributed(epsilon=4), "algorithm.lr": 0.5},
    },
    repeats=3,
)
fedpriv.show(result)
