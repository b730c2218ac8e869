// A request that no rule permits is rejected. It runs at once only if no rule that permits it has
// @approval. `countersign policy explain` shows what a request would get.

// Every call waits for someone in the group sre.
@id("everything")
@approval("sre")
permit (principal, action, resource);

// To let one skill run at once, end the rule above with
//     unless { action == Action::"SKILL" };
// and add
//     permit (principal, action == Action::"SKILL", resource);
