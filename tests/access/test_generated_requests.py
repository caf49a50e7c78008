"""Schemathesis makes valid and invalid requests from OpenAPI, and none may give a 500."""

import os

import pytest
import schemathesis
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode

from tests.access.furniture import bearer, furnish, token_for
from tests.support.api import sha

EXAMPLES = int(os.environ.get("BENCHYARD_TEST_EXAMPLES", "8"))
"""For each route and each of the two modes."""


@pytest.mark.parametrize("methods", [["GET"], ["POST", "PUT", "PATCH", "DELETE"]], ids=["reads", "writes"])
def test_no_generated_request_gives_a_server_error(api, methods):
    api.http.headers.update(bearer(token_for(api, "admin")))
    furnished, failures, statuses = furnish(api), [], set()
    schema = schemathesis.openapi.from_dict(api.get("/openapi.json"))
    known = {"project": furnished.project, "cmp": sha(11)}

    @settings(max_examples=EXAMPLES, phases=[Phase.generate])
    @given(data=st.data(), about_real_things=st.booleans())
    def send(cases, data, about_real_things):
        case = data.draw(cases)
        # Made-up ids end at a 404, before most of a route has run.
        if about_real_things:
            case.path_parameters = {name: furnished.ids[name] for name in case.path_parameters or ()}
            case.query = dict(case.query or {}) | {
                name: known[name] for name in known if case.operation.query.get(name)
            }
            if isinstance(case.body, dict) and "project" in case.body:
                case.body["project"] = furnished.project
        sent = case.as_transport_kwargs(base_url=str(api.http.base_url))
        headers = {"Content-Type": case.media_type or "", "Accept": data.draw(st.sampled_from(["*/*", "text/html"]))}
        body = (
            {"json": sent["json"]}
            if "json" in sent
            else {"content": sent.get("data") if isinstance(sent.get("data"), bytes) else b""}
        )
        response = api.http.request(sent["method"], sent["url"], params=sent["params"], headers=headers, **body)
        statuses.add(response.status_code)
        if response.is_server_error:
            failures.append((case.as_curl_command(), response.text))

    for result in schema.get_all_operations():
        operation = result.ok()
        if operation.method.upper() in methods:
            for mode in GenerationMode:
                send(operation.as_strategy(generation_mode=mode))
    assert failures == []
    assert statuses >= {200, 404, 422}
