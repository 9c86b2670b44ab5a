"""Each feature is one module or package, built on hooks, ports and keepers. Read `deadline/` first: it is small."""
