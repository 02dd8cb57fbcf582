# SPDX-License-Identifier: GPL-2.0
"""Run each query of a Grafana dashboard. Usage: queries.py DASHBOARD PROMETHEUS_URL"""

import json
import re
import sys
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import urlopen


def finds_data(server: str, query: str) -> bool:
    if variable := re.fullmatch(r"label_values\((.*), (\w+)\)", query):
        query = f'count by ({variable[2]}) ({variable[1]}{{{variable[2]}!=""}})'
    query = query.replace("$__rate_interval", "5m").replace("$instance", ".*")
    with urlopen(f"{server}/api/v1/query?{urlencode({'query': query})}") as answer:
        series = json.load(answer)["data"]["result"]
    return any(each["value"][1] != "NaN" for each in series)


def main(path: str, server: str) -> int:
    dashboard = json.loads(Path(path).read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    queries += [it["query"] for it in dashboard["templating"]["list"] if it["type"] == "query"]
    empty = [query for query in queries if not finds_data(server, query)]

    print(f"{len(queries)} queries; without data: {empty}")
    return int(bool(empty) or not queries)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
