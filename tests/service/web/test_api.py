from jsonschema import Draft202012Validator

from support.dashboard import LISTS, fill_with


def test_every_answer_is_as_the_openapi_document_says(context, client):
    fill_with(context, "plain")
    document = client.get("/api/openapi.json").json()
    routes = {f"/api/{name}": f"/api/{name}" for name in LISTS}
    routes["/api/bugs/{bug_id}"] = "/api/bugs/1"
    routes["/api/investigations/{investigation_id}"] = "/api/investigations/1"

    for route, address in routes.items():
        operation = document["paths"][route]["get"]
        assert operation["security"] == [{"HTTPBearer": []}]
        for status, headers in (("200", {}), ("4XX", {"Authorization": ""})):
            schema = operation["responses"][status]["content"]["application/json"]["schema"]
            assert "$ref" in schema.get("items", schema)
            answer = client.get(address, headers=headers)
            assert answer.headers["cache-control"] == "no-store"
            Draft202012Validator({**schema, "components": document["components"]}).validate(
                answer.json()
            )
    assert all(route in client.get("/api").text.replace("<wbr>", "") for route in routes)
