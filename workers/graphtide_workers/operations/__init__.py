"""Resharding and erasing: the commands that change the state of a pipeline without reading its inputs."""
