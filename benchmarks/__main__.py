"""Speed and memory as Markdown tables: `python -m benchmarks [parts]`. Run it on an idle machine."""

import argparse

from benchmarks import contention, continuous, fitting, interfaces, peers, reading, sampling
from benchmarks.timing import Memory

PARTS = {
    "textbook": fitting.textbook,
    "options": fitting.options,
    "long-responses": fitting.long_responses,
    "long-records": fitting.long_records,
    "many": fitting.many,
    "tenfold": fitting.tenfold,
    "contention": contention.table,
    "continuous": continuous.run,
    "reading": reading.run,
    "interfaces": interfaces.run,
    "sampling": sampling.run,
    "peers": peers.table,
}


def duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 1 else f"{1e3 * seconds:.3g} ms"


def line(row, part_peak):
    ratio = row["seconds"] / (row.get("reference_seconds") or float("nan"))
    against = f"{float(f'{1 / ratio:.3g}'):g}× faster than" if ratio < 1 else f"{ratio:.3g}× the time of"
    peak = row.get("peak_bytes", part_peak)
    memory = "" if peak is None else f"{'' if 'peak_bytes' in row else '≤ '}{peak / 1e6:,.0f} MB"
    comparison = f"{against} {row['reference']}" if row.get("reference_seconds") else ""
    return f"| {row['name']} | {duration(row['seconds'])} | {comparison} | {memory} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    for part in parser.parse_args().parts:
        with Memory(interval=0.5) as memory:
            found = PARTS[part]()
        if not isinstance(found, str):
            found = "\n".join(
                [
                    "| Job | Time | Ratio | Peak memory |",
                    "|---|---|---|---|",
                    *(line(row, memory.peak) for row in found),
                ]
            )
        print(f"\n### {part}\n\n{found}", flush=True)


if __name__ == "__main__":
    main()
