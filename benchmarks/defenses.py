"""What attacks get from a compressed update, with and without adapting to the defense.

python benchmarks/defenses.py [--victims 4] [--batch 4] [--attacks readout inversion imprint]
"""

import argparse
from dataclasses import replace

import fedpriv
from fedpriv.experiment.games.theft import sightings, steal
from fedpriv.experiment.scenario import read_scenario
from fedpriv.experiment.setup import World, set_up
from fedpriv.experiment.training import train

DEFENSES = {
    "`top_k`, 0.1": fedpriv.TopK(0.1),
    "`quantize`, 4 bits": fedpriv.Quantize(4),
    "`quantize`, 2 bits": fedpriv.Quantize(2),
    "`quantize`, 1 bit": fedpriv.Quantize(1),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--victims", type=int, default=4)
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--attacks", nargs="+", default=["readout", "inversion", "imprint"])
    options, dataset = parser.parse_args(), fedpriv.Mnist5k().load()
    print("PSNR in dB: unaware of the defense -> adapted to it")
    for label, defense in DEFENSES.items():
        cells = []
        for attack in options.attacks:
            settings = {
                "model": fedpriv.Mlp((64,)),
                "algorithm.batch_size": options.batch,
                "server": {"name": attack, "victims": options.victims},
                **{"defense": defense, "cohort": options.victims, "rounds": 1, "seed": options.seed},
            }
            setup = set_up(World(config := read_scenario(settings).config("run", 0), dataset))
            train(setup, lambda line: None)
            sighted, prior = sightings(setup.server, setup.node), setup.stage.prior()
            plain = fedpriv.Recipe(options.batch, options.batch)
            unaware = [replace(each, seen=replace(each.seen, recipe=plain)) for each in sighted]
            before, after = (
                steal(config.server, views, dataset.train, prior, setup.briefing.key).metrics
                for views in (unaware, sighted)
            )
            cells.append(f"{before['psnr']:.1f} -> {after['psnr']:.1f}")
        print(f"| {label} | {' | '.join(cells)} | blind guess {after['psnr_baseline']:.1f} |", flush=True)


if __name__ == "__main__":
    main()
