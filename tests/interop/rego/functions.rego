package tooltrust

default weight(_) := 0

weight("read") := 1

weight(action) := 40 if action in ["create", "external"]

size([]) := 0

size(items) := sum([item.count | some item in items]) if count(items) > 0

band(points) := "deny" if {
	points >= 100
} else := "escalate" if {
	points >= 40
} else := "audit" if {
	points > 0
} else := "allow"

risk.points := weight(input.action) + size(object.get(input.arguments, "items", []))

decision := {"decision": band(risk.points), "reason_code": sprintf("points_%d", [risk.points])}
