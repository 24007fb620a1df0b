use serde_json::{Value, json};

use crate::support::{Desk, assert_has, spec};

const SHOP: &str = r##"
openapi: 3.0.3
servers: [{url: "https://{region}.shop.example/v1/", variables: {region: {default: eu}}}]
paths:
  /orders/{id}:
    parameters: [{name: id, in: path, required: true}]
    get:
      operationId: getOrder
      summary: "One: order # \e[2J \U0001F600\nmore"
      parameters: [{$ref: "#/components/parameters/page%20size"}]
      responses: {200: {description: OK}}
    delete: {}
  /orders/{name}: {get: {operationId: getOrder}}
  /orders/{id}/purge: {post: {operationId: "no"}}
  /reports/{a}-{b}: {get: {}}
  /files/{key+}: {put: {requestBody: {content: {image/png: {schema: {type: string}}}}}}
  /elsewhere: {$ref: other.yaml}
  /odd: {get: {parameters: [{name: a, in: query, schema: {type: string, pattern: "("}}]}}
  /refunds:
    post:
      operationId: refund
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Refund"}}}
components:
  parameters: {page size: {name: limit, in: query, schema: {type: integer, maximum: 10}}}
  schemas:
    Refund:
      allOf:
        - {type: object, required: [id], properties: {id: {type: string, readOnly: true}}}
        - required: [amount]
          properties:
            amount: {type: integer, minimum: 0, exclusiveMinimum: true}
            note: {type: string, enum: ["on", "y"], nullable: true}
            parent: {$ref: "#/components/schemas/Refund"}
"##;

fn imported(desk: &Desk, document: &str, options: &str) -> Value {
    let draft = desk.pipe(document.as_bytes(), format!("import openapi - {options}").trim(), 0);
    desk.write("draft.yaml", &draft);
    spec(&draft)["servers"][0].take()
}

fn reason(desk: &Desk, call: &str) -> Value {
    desk.json(&format!("check -p draft.yaml -e dev -t {call}"), 0)["reason"].take()
}

#[test]
fn each_operation_becomes_a_tool_or_is_named_as_left_out() {
    let desk = Desk::new();
    let server = imported(&desk, SHOP, "");
    assert_eq!(server["url"], "https://eu.shop.example/v1");
    let tools = server["tools"].as_array().unwrap();
    let routes: Vec<_> = tools
        .iter()
        .map(|it| json!([it["name"], it["method"], it["path"], it["action"]]))
        .collect();
    let expected = json!([
        ["put_files_key", "PUT", "/files/{*key}", null],
        ["get_odd", "GET", "/odd", null],
        ["getOrder", "GET", "/orders/{id}", null],
        ["delete_orders_id", "DELETE", "/orders/{id}", null],
        ["no", "POST", "/orders/{id}/purge", "delete"],
        ["getOrder_2", "GET", "/orders/{name}", null],
        ["refund", "POST", "/refunds", null],
    ]);
    assert_eq!(json!(routes), expected);
    assert_eq!(tools[2]["description"], "One: order # \x1b[2J \u{1F600}");
    assert_has(
        &desk.read("draft.yaml"),
        &[
            "left out /elsewhere",
            "left out get_reports_a_b",
            "its schema is left out",
            "dataClass: internal # REVIEW",
            r#"["on", "y", null]"#,
        ],
    );
}

#[test]
fn the_schemas_hold_calls_to_the_document() {
    let desk = Desk::new();
    imported(&desk, SHOP, "");
    for (call, expected) in [
        (r#"refund --args {"amount":1,"note":null,"parent":{"amount":2}}"#, "sensitive_data"),
        (r#"refund --args {"amount":0}"#, "invalid_arguments"),
        (r#"refund --args {"note":"on"}"#, "invalid_arguments"),
        (r#"refund --args {"amount":1,"parent":{"amount":"2"}}"#, "invalid_arguments"),
        ("getOrder --path /v1/orders/7?limit=10", "low_risk"),
        ("getOrder --path /v1/orders/7?limit=11", "invalid_arguments"),
    ] {
        assert_eq!(reason(&desk, call), expected, "{call}");
    }
}

#[test]
fn the_three_versions_give_the_same_tool() {
    let desk = Desk::new();
    let v3 = |version, note| {
        let schema = json!({"type": "object", "required": ["amount"], "properties": {"amount": {"type": "integer"}, "note": note}});
        let body = json!({"required": true, "content": {"application/x-www-form-urlencoded": {"schema": schema}}});
        json!({"openapi": version, "servers": [{"url": "http://shop/v1"}], "paths": {"/refunds": {"post": {"requestBody": body}}}})
    };
    let v2 = "
swagger: 2.0
host: shop
basePath: /v1
schemes: [http]
paths:
  /refunds:
    post:
      parameters:
        - {name: amount, in: formData, type: integer, required: true}";
    let old =
        imported(&desk, &v3("3.0.0", json!({"type": "string", "nullable": true})).to_string(), "");
    let mut new =
        imported(&desk, &v3("3.1.0", json!({"type": ["string", "null"]})).to_string(), "");
    assert_eq!(old, new);
    new["tools"][0]["arguments"]["properties"].as_object_mut().unwrap().remove("note").unwrap();
    assert_eq!(imported(&desk, v2, ""), new);
}

#[test]
fn options_choose_the_address_and_the_paths() {
    let desk = Desk::new();
    let server = imported(
        &desk,
        SHOP,
        "--url http://localhost:9 --only /refunds --server pay --data-class restricted",
    );
    assert_eq!(
        json!([server["name"], server["url"], server["dataClass"]]),
        json!(["pay", "http://localhost:9/v1", "restricted"])
    );
    assert_eq!(server["tools"].as_array().unwrap().len(), 1);
    desk.run("validate --strict draft.yaml", 0);
    let paths: serde_json::Map<_, _> =
        (0..5001).map(|n| (format!("/{n}"), json!({"get": {}}))).collect();
    for (document, error) in [
        (json!({"openapi": "3.1.0", "paths": {"/a": {"get": {}}}}), "give --url"),
        (json!({"info": {}}), "is not OpenAPI"),
        (json!({"swagger": "2.0", "host": "a", "paths": paths}), "choose some with --only"),
    ] {
        assert_has(&desk.pipe(document.to_string().as_bytes(), "import openapi -", 2), &[error]);
    }
}

#[test]
fn a_field_that_only_replies_have_is_never_required() {
    let desk = Desk::new();
    let (id, base) = (json!({"$ref": "#/Id"}), json!({"$ref": "#/Base"}));
    let required = json!(["id", "amount"]);
    for schema in [
        json!({"allOf": [base], "required": required}),
        json!({"allOf": [{"required": required}, {"allOf": [base]}]}),
        json!({"properties": {"id": {"allOf": [id]}}, "required": required}),
        json!({"properties": {"id": {"$ref": "#/Text", "readOnly": true}}, "required": required}),
    ] {
        let body = json!({"required": true, "content": {"application/json": {"schema": schema}}});
        let document = json!({
            "openapi": "3.1.0", "paths": {"/a": {"post": {"requestBody": body}}},
            "Text": {"type": "string"}, "Id": {"readOnly": true},
            "Base": {"properties": {"id": id}, "allOf": [base]},
        });
        let server = imported(&desk, &document.to_string(), "--url http://shop");
        assert_eq!(server["tools"][0]["arguments"]["required"], json!(["amount"]), "{schema}");
    }
}
