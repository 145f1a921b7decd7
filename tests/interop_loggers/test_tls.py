"""MLFlowLogger's TLS settings, against a stand-in that demands a client certificate."""

import http.server
import os
import ssl
import subprocess
import tempfile
import threading
import unittest.mock
from pathlib import Path

import certifi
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
        own = {name if "BUNDLE" in name else f"MLFLOW_TRACKING_{name}": value for name, value in variables.items()}
        with unittest.mock.patch.dict(os.environ, own):
            logger = Subject(self, "mlflow", tracking_uri=f"https://127.0.0.1:{self.server.server_port}")
        logger.log_steps([0])
        return eventually(logger.said)

    def test_a_request_gets_through_only_if_each_side_trusts_the_other(self):
        self.assertIn("certificate", self.complaint(CLIENT_CERT_PATH=self.pem))
        self.assertNotIn("HTTP 401", self.complaint(SERVER_CERT_PATH=self.pem))
        self.assertIn("HTTP 401", self.complaint(CLIENT_CERT_PATH=self.pem, SERVER_CERT_PATH=self.pem))
        self.assertIn("HTTP 401", self.complaint(CLIENT_CERT_PATH=self.pem, INSECURE_TLS="true"))

    def test_the_authorities_come_from_the_variables_that_mlflows_client_reads_in_its_order(self):
        folder, others = Path(self.pem).parent, certifi.where()
        subprocess.run(["openssl", "rehash", folder], check=True, capture_output=True)
        for trusted, variables in [
            (True, {"CURL_CA_BUNDLE": self.pem}),
            (True, {"REQUESTS_CA_BUNDLE": self.pem, "CURL_CA_BUNDLE": others}),
            (True, {"REQUESTS_CA_BUNDLE": str(folder)}),
            (False, {"REQUESTS_CA_BUNDLE": others, "CURL_CA_BUNDLE": self.pem}),
            (False, {"SERVER_CERT_PATH": others, "REQUESTS_CA_BUNDLE": self.pem}),
        ]:
            complaint = self.complaint(CLIENT_CERT_PATH=self.pem, **variables)
            self.assertIn("HTTP 401" if trusted else "certificate", complaint, variables)
