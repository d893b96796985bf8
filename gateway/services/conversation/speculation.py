"""Starts a reply during a pause, before it is known that the turn has ended."""

from gateway.services.conversation.agent import Agent
from gateway.services.conversation.reply import Reply, ReplyRequest
from gateway.utils.asyncio_utils import TaskScope


class ReplySpeculator:
    """A reply leaves it only for an equal request, so a wrong guess costs time and nothing else."""

    def __init__(self, agent: Agent, scope: TaskScope) -> None:
        self._agent, self._scope = agent, scope
        self._reply: Reply | None = None

    def start_reply(self, request: ReplyRequest) -> None:
        self.discard_reply()
        if self._agent.config.speculation:
            self._reply = Reply(self._agent, self._scope, request)

    def take_reply(self, request: ReplyRequest) -> Reply:
        """Return the reply that was started for `request`, or else start one."""
        if (reply := self._reply) and reply.request == request and not reply.has_failed:
            self._record_outcome("used")
            return reply
        self.discard_reply()
        return Reply(self._agent, self._scope, request)

    def discard_reply(self) -> None:
        if self._reply:
            self._reply.close()
            self._record_outcome("discarded")

    def _record_outcome(self, outcome: str) -> None:
        self._agent.metrics.agent_speculations.labels(self._agent.name, outcome).inc()
        self._reply = None
