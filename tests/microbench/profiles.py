import json

from xprof.convert import raw_to_tool_data


def event_names(folder):
    """The events that xprof's trace viewer shows of the one profile in a folder."""
    (file,) = folder.glob("plugins/profile/*/*.xplane.pb")
    data, _ = raw_to_tool_data.xspace_to_tool_data([str(file)], "trace_viewer", {})
    return [event["name"] for event in json.loads(data)["traceEvents"] if event.get("ph") == "X"]
