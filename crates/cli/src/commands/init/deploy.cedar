// A request that no rule permits is rejected. It runs at once only if no rule that permits it has
// @approval. `countersign policy explain` shows what a request would get.

// Whoever has the scope may look.
@id("read")
permit (principal, action in [{reads}], resource);
{staging}
// Any other change waits for someone in the group sre. It has no @grant, so each is decided alone.
@id("production")
@approval("sre")
permit (principal, action in [{changes}], resource){unless};
