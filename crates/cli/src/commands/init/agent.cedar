// A message that no rule permits is rejected. It is sent on at once only if no rule that permits it
// has @approval. `countersign policy explain` shows what a message would get.

// Every message waits for someone in the group sre. So does every answer to the agent's questions.
@id("messages")
@approval("sre")
permit (principal, action == Action::"{name}", resource);

// To let some through at once, end the rule above with
//     unless {{ context.input.text like "What is *" && context.input.parts.isEmpty() }};
// and add a rule with no @approval, which has the same test after `when`.
