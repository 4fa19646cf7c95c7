"""Real servers on loopback, for root and for an ordinary user. Each ends with the test or program that started it."""

import atexit
import os
import pwd
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

from tap import TOP, host, need, wait_until, write

NAMES = ("example.test", "*.example.test", "localhost")
ECHO_MODULE = "/usr/lib/nginx/modules/ngx_http_echo_module.so"


def certify(name, names=NAMES, signer=None, address="127.0.0.1"):
    """Makes a key and a certificate that every user can read, signed by `signer`, or else those of an authority."""
    directory = _directory(name) if not os.access(TOP, os.W_OK) else Path(tempfile.mkdtemp(dir=TOP))
    directory.chmod(0o755)
    made = SimpleNamespace(certificate=str(directory / "certificate.pem"), key=str(directory / "key.pem"))
    extensions = ["keyUsage=critical,keyCertSign", "basicConstraints=critical,CA:true"]
    flags = []
    if signer:
        listed = ",".join(f"DNS:{each}" for each in names)
        extensions = [f"subjectAltName={listed},IP:{address}", "basicConstraints=CA:false"]
        flags = ["-CA", signer.certificate, "-CAkey", signer.key]
    flags += [word for extension in extensions for word in ("-addext", extension)]
    request = "openssl req -config /dev/null -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256".split()
    host(*request, "-subj", f"/CN={name}", "-keyout", made.key, "-out", made.certificate, *flags)
    os.chmod(made.key, 0o644)
    return made


def _directory(name):
    return Path(tempfile.mkdtemp(prefix=name + "-"))


AUTHORITY = certify("test-authority")
CA_FILE = AUTHORITY.certificate
IDENTITY = certify("test-server", signer=AUTHORITY)

_held = []


def free_port():
    """A port that the kernel gives to no one else meanwhile, though a server with SO_REUSEADDR can listen on it."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    _held.append(holder)
    return holder.getsockname()[1]


def _start(argv, directory, address):
    """Starts a server, and waits until it listens on a port or at a path."""
    with open(directory / "output", "ab") as output:
        process = subprocess.Popen([str(word) for word in argv], stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    atexit.register(process.terminate)

    def listens():
        assert process.poll() is None, (directory / "output").read_text()
        local = isinstance(address, Path)
        with socket.socket(socket.AF_UNIX if local else socket.AF_INET) as probe:
            return probe.connect_ex(str(address) if local else ("127.0.0.1", address)) == 0

    wait_until(listens, 30)
    return process


def nginx(locations="", *, identity=IDENTITY, git=False, ports=None):
    """Serves the directory `root` on the ports `http` and `https`, and takes PUT beneath /upload/. `locations` goes in
    the server block, and may use the echo module. `log()` gives the lines `METHOD TARGET HOST STATUS AUTHORIZATION`.

    With `git`, the repositories of `repository(server, NAME)` are at /git/NAME. If it is a text, that is the only
    Authorization that they accept."""
    need("nginx", ECHO_MODULE)
    directory = _directory("nginx")
    http, https = ports or (free_port(), free_port())
    server = SimpleNamespace(http=http, https=https, root=directory / "root", ca_file=CA_FILE)
    server.log = lambda: (directory / "access.log").read_text().splitlines()
    (server.root / "upload").mkdir(parents=True)
    write(server.root / "index.html", "hello\n")
    if git:
        need("fcgiwrap")
        _start(["fcgiwrap", "-s", f"unix:{directory}/cgi"], directory, directory / "cgi")
        challenge = "add_header WWW-Authenticate 'Basic realm=git' always; return 401;"
        guard = "" if git is True else f'if ($http_authorization != "{git}") {{ {challenge} }}'
        locations += f"""
            location /git/ {{
                {guard}
                include /etc/nginx/fastcgi_params;
                fastcgi_param SCRIPT_FILENAME {host("git", "--exec-path").strip()}/git-http-backend;
                fastcgi_param GIT_HTTP_EXPORT_ALL 1;
                fastcgi_param GIT_PROJECT_ROOT {server.root};
                fastcgi_param PATH_INFO $uri;
                fastcgi_pass unix:{directory}/cgi;
            }}"""
    kinds = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
    config = f"""
        load_module {ECHO_MODULE};
        daemon off; master_process off; pid {directory}/pid; error_log stderr; {"user root;" * (os.geteuid() == 0)}
        events {{ worker_connections 4096; }}
        http {{
            {" ".join(f"{kind}_temp_path {directory}/{kind};" for kind in kinds)}
            log_format plain escape=none '$request_method $request_uri $http_host $status $http_authorization';
            access_log {directory}/access.log plain;
            include /etc/nginx/mime.types;
            sendfile on; keepalive_requests 1000000; client_max_body_size 0; large_client_header_buffers 4 64k;
            server {{
                listen 127.0.0.1:{server.http} backlog=4096;
                listen 127.0.0.1:{server.https} ssl backlog=4096;
                ssl_protocols TLSv1.2 TLSv1.3;
                ssl_certificate {identity.certificate}; ssl_certificate_key {identity.key};
                root {server.root};
                location /upload/ {{ dav_methods PUT; }}
                {locations}
            }}
        }}"""
    argv = ["nginx", "-e", "stderr", "-c", write(directory / "nginx.conf", config)]
    server.process = _start(argv, directory, server.https)
    return server


def repository(server, name="project.git"):
    """Makes a bare repository that takes pushes, whose branch `main` has a README that says hello. Returns its path."""
    bare, tree = server.root / "git" / name, _directory("tree")
    write(tree / "README", "hello\n")
    host("git", "init", "-q", "--bare", "-b", "main", bare)
    git = ["git", f"--git-dir={bare}", f"--work-tree={tree}", "-c", "user.name=T", "-c", "user.email=t@example.test"]
    for command in "config http.receivepack true", "add README", "commit -qm first":
        host(*git, *command.split(), cwd=tree)
    return bare


def sshd():
    """Listens on `port`, and lets `user` in with the private key at `key`. `host_key` is the server's public key."""
    need("sshd", "ssh-keygen")
    directory = _directory("sshd")
    for name in "host", "client":
        host("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", directory / name)
    server = SimpleNamespace(port=free_port(), key=str(directory / "client"), user=pwd.getpwuid(os.geteuid()).pw_name)
    server.host_key = (directory / "host.pub").read_text().strip()
    config = f"""
        ListenAddress 127.0.0.1:{server.port}
        HostKey {directory}/host
        AuthorizedKeysFile {directory}/client.pub
        PidFile none
        StrictModes no
        UsePAM no
        PasswordAuthentication no
    """
    argv = [shutil.which("sshd"), "-D", "-e", "-f", write(directory / "config", config)]
    if os.geteuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)
    else:
        # The ordinary user may have no login shell, so the server gets a user database of its own.
        libraries = list(Path("/usr/lib").glob("*/libnss_wrapper.so"))
        need(libraries[0] if libraries else "libnss_wrapper.so")
        users = write(directory / "passwd", f"{server.user}:x:{os.geteuid()}:{os.getegid()}::{directory}:/bin/sh\n")
        argv[:0] = ["env", f"LD_PRELOAD={libraries[0]}", f"NSS_WRAPPER_PASSWD={users}", "NSS_WRAPPER_GROUP=/etc/group"]
    server.process = _start(argv, directory, server.port)
    return server


def squid(hosts, password=None):
    """Squid with the settings that Debian ships, on `port`, at `url`. It knows the names in `hosts`, as 127.0.0.1, and
    asks no name server. With `password`, it takes only the user `me`. `log()` gives the lines `STATUS METHOD URL`."""
    need("squid", "/etc/squid/squid.conf")
    directory = _directory("squid")
    server = SimpleNamespace(port=free_port(), log=lambda: (directory / "log").read_text().splitlines())
    server.url = f"http://127.0.0.1:{server.port}"
    config = Path("/etc/squid/squid.conf").read_text()
    config = config.replace("\nhttp_port 3128", f"\nhttp_port 127.0.0.1:{server.port}")
    if password:
        users = write(directory / "users", "me:" + host("openssl", "passwd", "-apr1", password))
        login = f"auth_param basic program /usr/lib/squid/basic_ncsa_auth {users}\nacl known proxy_auth REQUIRED"
        config = config.replace("\nhttp_access allow localhost\n", f"\n{login}\nhttp_access allow known\n")
    config += f"""
        hosts_file {write(directory / "hosts", "".join(f"127.0.0.1 {name}{os.linesep}" for name in hosts))}
        dns_nameservers 127.0.0.1
        visible_hostname localhost
        logformat plain %>Hs %rm %ru
        access_log stdio:{directory}/log plain
        cache_log {directory}/output
        coredump_dir {directory}
        pid_filename none
        netdb_filename none
        pinger_enable off
        shutdown_lifetime 0 seconds
    """
    # Its shared memory is named after the service.
    argv = ["squid", "-N", "-n", f"test{os.getpid()}", "-f", write(directory / "config", config)]
    server.process = _start(argv, directory, server.port)
    return server


def microsocks(user, password):
    """A SOCKS5 proxy on `port`. `log()` gives a line for each connection."""
    need("microsocks")
    directory = _directory("microsocks")
    server = SimpleNamespace(port=free_port(), log=(directory / "output").read_text)
    argv = ["microsocks", "-i", "127.0.0.1", "-p", server.port, "-u", user, "-P", password]
    server.process = _start(argv, directory, server.port)
    return server


def tinyproxy(settings=""):
    """A proxy on `port`, at `url`. It looks names up as the host does, so ask it for localhost or 127.0.0.1. `log()`
    gives its log, which has each request's line. `settings` are further lines, such as `BasicAuth NAME PASSWORD`."""
    need("tinyproxy")
    directory = _directory("tinyproxy")
    server = SimpleNamespace(port=free_port(), log=(directory / "log").read_text)
    server.url = f"http://127.0.0.1:{server.port}"
    config = f'Port {server.port}\nListen 127.0.0.1\nTimeout 60\nLogLevel Connect\nLogFile "{directory}/log"\n'
    argv = ["tinyproxy", "-d", "-c", write(directory / "config", f"{config}{settings}\n")]
    server.process = _start(argv, directory, server.port)
    return server
