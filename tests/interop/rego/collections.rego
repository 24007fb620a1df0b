package tooltrust

import input.arguments as args

problems contains sprintf("%s is over %d", [item.name, limit]) if {
	some item in args.items
	limit := object.get(limits, item.name, 10)
	item.count > limit
}

problems contains "nothing ordered" if not args.items

problems contains "all are empty" if {
	every item in args.items { item.count == 0 }
}

limits[name] := limit if some name, limit in {"nails": 100, "saws": 1}

decision := {"decision": "deny", "explanation": concat("; ", sort(problems))} if count(problems) > 0

decision := {"decision": "allow"} if count(problems) == 0
