"""A scripted model for Strands."""

import json
import uuid

from strands.models import Model


class Scripted(Model):
    """`script` gets the conversation, and returns a tool's name and input, or words to say."""

    def __init__(self, script):
        self.script = script

    def update_config(self, **config):
        raise NotImplementedError

    def get_config(self):
        return {}

    def structured_output(self, *arguments, **options):
        raise NotImplementedError

    async def stream(self, messages, *arguments, **options):
        step = self.script(messages)
        yield {"messageStart": {"role": "assistant"}}
        if isinstance(step, tuple):
            use = {"name": step[0], "toolUseId": uuid.uuid4().hex}
            yield {"contentBlockStart": {"start": {"toolUse": use}}}
            yield {"contentBlockDelta": {"delta": {"toolUse": {"input": json.dumps(step[1])}}}}
        else:
            for word in step:
                yield {"contentBlockDelta": {"delta": {"text": word}}}
        yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "tool_use" if isinstance(step, tuple) else "end_turn"}}
