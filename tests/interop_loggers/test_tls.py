"""MLFlowLogger's TLS settings, against a stand-in that demands a client certificate."""

import http.server
import os
import ssl
import subprocess
import tempfile
import threading
import unittest.mock
from pathlib import Path

from processes import Subject, eventually


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response_only(401)
        self.send_header("Content-Length", "0")
        self.end_headers()


class TLS(unittest.TestCase):
    def setUp(self):
        self.pem = str(Path(self.enterContext(tempfile.TemporaryDirectory())) / "both.pem")
        command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1".split()
        made = subprocess.run([*command, "-keyout", "-"], capture_output=True, check=True)
        Path(self.pem).write_bytes(made.stdout)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.pem)
        context.load_verify_locations(self.pem)
        context.verify_mode = ssl.CERT_REQUIRED
        self.server = self.enterContext(http.server.HTTPServer(("127.0.0.1", 0), Handler))
        self.server.socket = context.wrap_socket(self.server.socket, server_side=True)
        self.server.handle_error = lambda *_: None  # Clients that are killed or refused.
        threading.Thread(target=self.server.serve_forever).start()
        self.addCleanup(self.server.shutdown)

    def complaint(self, **variables):
        with unittest.mock.patch.dict(os.environ, {f"MLFLOW_TRACKING_{name}": v for name, v in variables.items()}):
            logger = Subject(self, "mlflow", tracking_uri=f"https://127.0.0.1:{self.server.server_port}")
        logger.log_steps([0])
        return eventually(logger.said)

    def test_a_request_gets_through_only_if_each_side_trusts_the_other(self):
        self.assertIn("certificate", self.complaint(CLIENT_CERT_PATH=self.pem))
        self.assertNotIn("HTTP 401", self.complaint(SERVER_CERT_PATH=self.pem))
        self.assertIn("HTTP 401", self.complaint(CLIENT_CERT_PATH=self.pem, SERVER_CERT_PATH=self.pem))
        self.assertIn("HTTP 401", self.complaint(CLIENT_CERT_PATH=self.pem, INSECURE_TLS="true"))
