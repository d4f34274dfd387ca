from tests.support.servers import Process, need


def nginx(directory, port, http, main=""):
    """One nginx process, with `http` inside its `http {}`. It writes only to `directory`."""
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    temporary = "".join(f"{kind}_temp_path {directory}/{kind};" for kind in kinds)
    (config := directory / f"{port}.conf").write_text(
        f"""{main} daemon off; master_process off; pid {directory}/{port}.pid;
        events {{ worker_connections 4096; }}
        http {{ access_log off; keepalive_requests 100000000; client_max_body_size 0; {temporary}
        {http}
        }}"""
    )
    return Process(need("nginx"), "-c", config, "-e", "stderr", port=port)
