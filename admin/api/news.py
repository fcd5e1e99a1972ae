"""Serves the news feed's signatures to any caller who has a valid token."""

from uuid import UUID

from anyio import CapacityLimiter, to_thread
from pydantic import BaseModel, Field

from admin.api.guard import api_router
from admin.permissions import Level, needs
from db.engine import transaction
from talent_sync_client import news

router = api_router("News")

# This route has its own threads, so that a hanging news database delays no other route.
_threads = CapacityLimiter(10)


class Post(BaseModel):
    author_user_id: UUID
    author_company_id: UUID | None = None


class Posts(BaseModel):
    posts: list[Post] = Field(max_length=1_000)


class Signatures(BaseModel):
    posts: list[news.Signature]


@router.post("/news/signatures")
@needs(Level.TOKEN)
async def sign_posts(given: Posts) -> Signatures:
    """Say who signs each post, and whether a public feed may show it, in the order given."""
    posts = [news.Post(each.author_user_id, each.author_company_id) for each in given.posts]
    return Signatures(posts=await to_thread.run_sync(_sign, posts, limiter=_threads))


def _sign(posts: list[news.Post]) -> list[news.Signature]:
    # The replicas' columns are a public contract, so the feed is served throughout an upgrade.
    with transaction(news=True, any_revision=True) as connection:
        return news.signatures(connection, posts)
