"""Markdown tables, printed a row at a time because rows can take minutes."""


def print_header(title: str, columns: list[str]) -> None:
    print(f"\n### {title}\n")
    print_row(columns)
    print_row(["---"] * len(columns))


def print_row(cells: list[str], width: int = 0) -> None:
    cells = [cell.replace("|", r"\|") for cell in cells] + [""] * (width - len(cells))
    print(f"| {' | '.join(cells)} |", flush=True)
