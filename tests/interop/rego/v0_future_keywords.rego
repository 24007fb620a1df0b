package tooltrust

import future.keywords.if
import future.keywords.in

sizes[name] = size {
	some item in input.arguments.items
	[name, size] = [item.name, item.count]
}

decision := {"decision": "audit", "reason_code": "few"} if sizes.nails < 10

decision = {"decision": "allow"} { input.action in {"delete", "external"} }
