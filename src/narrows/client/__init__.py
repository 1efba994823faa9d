"""For a program that runs an agent: start a task, hand it to a framework, call and delegate."""

from narrows.client.blocking import BlockingClient, BlockingTask
from narrows.client.client import Client
from narrows.client.errors import Denied, Failed, Pending
from narrows.client.task import Task

__all__ = ["BlockingClient", "BlockingTask", "Client", "Denied", "Failed", "Pending", "Task"]
