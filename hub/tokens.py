"""What a Hub token may do. `identity` is what `HfApi.whoami` returns for it."""

from typing import Any

from huggingface_hub import HfApi
from huggingface_hub.errors import HfHubHTTPError


def get_access_token_info(identity: dict[str, Any]) -> dict[str, Any]:
    return dict(identity.get("auth", {}).get("accessToken", {}))


def list_permissions(identity: dict[str, Any], namespace: str | None = None) -> list[str]:
    """Return a fine-grained token's permissions in the lower-case `namespace`, or anywhere if it is None."""
    grants = get_access_token_info(identity).get("fineGrained", {})
    scopes = [
        scope
        for scope in grants.get("scoped", [])
        if namespace in (None, scope.get("entity", {}).get("name", "").lower())
    ]
    return [
        *grants.get("global", []),
        *(permission for scope in scopes for permission in scope["permissions"]),
    ]


def is_read_only(identity: dict[str, Any]) -> bool:
    if (role := get_access_token_info(identity).get("role")) != "fineGrained":
        return role == "read"
    return all(permission.endswith(".read") for permission in list_permissions(identity))


def can_create_repo(identity: dict[str, Any], repo: str) -> bool:
    """The Hub has no request that tests this without creating `repo`."""
    namespace = repo.partition("/")[0].lower()
    if get_access_token_info(identity).get("role") == "fineGrained":
        return "repo.write" in list_permissions(identity, namespace)
    accounts = [identity, *(org for org in identity.get("orgs", []) if org.get("roleInOrg") != "read")]
    return not is_read_only(identity) and any(account["name"].lower() == namespace for account in accounts)


def can_write_repo(repo: str, repo_type: str) -> bool:
    """Ask the Hub whether the login token may commit to `repo`, which exists."""
    try:
        HfApi().auth_check(repo, repo_type=repo_type, write=True)
    except HfHubHTTPError as error:
        if error.response.status_code in (401, 403, 404):
            return False
        raise
    return True
