"""The news context's one route. Any sound token may call it."""

from pydantic import BaseModel, Field

from admin.api.guard import AnyCallerRoute, api_router
from db.engine import transaction
from news.signatures import Post, Signature, signatures

router = api_router("News", AnyCallerRoute)


class Posts(BaseModel):
    posts: list[Post] = Field(max_length=1_000)


class Signatures(BaseModel):
    posts: list[Signature]


@router.post("/news/signatures")
def sign_posts(given: Posts) -> Signatures:
    """Who signs each post, and whether a public feed may show it, in the order given."""
    with transaction() as connection:
        return Signatures(posts=signatures(connection, given.posts))
