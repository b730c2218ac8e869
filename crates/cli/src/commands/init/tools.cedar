// A request that no rule permits is rejected. It runs at once only if no rule that permits it has
// @approval. `countersign policy explain` shows what a request would get.

// What the config calls `read_only` runs at once. So does reading an exposed server's resources and
// prompts.
@id("reads")
permit (principal, action, resource) when { context.read_only };

// Every other call waits for someone in the group sre. So that ten edits need not be approved one by
// one, they may also let its caller use that tool for up to an hour. Remove @grant to forbid that.
@id("changes")
@approval("sre")
@grant("1h, any input")
permit (principal, action, resource) unless { context.read_only };

// To let one change run at once, end the rule above with
//     unless { context.read_only || action == Action::"SKILL" };
// and add
//     permit (principal, action == Action::"SKILL", resource);
