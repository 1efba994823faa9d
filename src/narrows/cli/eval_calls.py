from argparse import ArgumentParser


def add_agentdojo(parser: ArgumentParser) -> None:
    parser.add_argument("--suite", action="append")


def add_replay(parser: ArgumentParser) -> None:
    parser.add_argument("file")
