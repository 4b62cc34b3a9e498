"""A loopback server that implements the endpoints that the official Kaggle client calls."""

import base64
import io
import json
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

USERNAME = "someone"
API_KEY = "0123456789abcdef-not-a-real-key"


class FakeKaggleServer(ThreadingHTTPServer):
    """Hosts the competition `toy`, whose archive contains `files` (text by file name)."""

    def __init__(self, files):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = files
        self.uploads = []
        self.submissions = []
        # Tests change these to provoke errors.
        self.rules_accepted = True
        self.submission_limit = 5
        self.rejection_message = None
        self.upload_status = 200
        self.is_code_competition = False
        self.max_page_size = 200
        self.uses_page_tokens = False
        # The HTTP status, or "stall", of each listing after the first upload.
        self.poll_failures = []
        self.stall_ended = threading.Event()


class _RequestHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self._read_body())
        authorization = self.headers["Authorization"]
        if self.path.endswith("IntrospectToken"):
            self._send_json({"active": False})
        elif authorization != "Basic " + base64.b64encode(f"{USERNAME}:{API_KEY}".encode()).decode():
            # Echoes the credentials, so that tests can check that foldwise does not.
            self._send_api_error(401, f"Unauthenticated: {base64.b64decode(authorization[6:]).decode()}")
        elif request["competitionName"] != "toy":
            self._send_api_error(404, "Not found")
        elif not self.server.rules_accepted:
            self._send_api_error(403, "You must accept this competition's rules before you can continue.")
        else:
            handlers = {
                "DownloadDataFiles": self._redirect_to_archive,
                "StartSubmissionUpload": self._start_upload,
                "CreateSubmission": self._create_submission,
                "ListSubmissions": self._list_submissions,
                "GetCompetition": self._describe_competition,
            }
            handlers[self.path.rpartition("/")[2]](request)

    def do_GET(self):
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, text in self.server.files.items():
                archive.writestr(name, text)
        self._send_bytes(200, buffer.getvalue(), {"Content-Type": "application/zip"})

    def do_PUT(self):
        self.server.uploads.append(self._read_body())
        self._send_bytes(self.server.upload_status, b"", {})

    def log_message(self, *_):
        pass

    def _redirect_to_archive(self, request):
        self._send_bytes(302, b"", {"Location": f"{self.server.url}/archive.zip?signature=secret"})

    def _describe_competition(self, request):
        self._send_json({"isKernelsSubmissionsOnly": self.server.is_code_competition})

    def _start_upload(self, request):
        self._send_json({"token": "upload", "createUrl": f"{self.server.url}/upload"})

    def _create_submission(self, request):
        submissions = self.server.submissions
        if len(submissions) >= self.server.submission_limit:
            message = "Submission not allowed: Your team has used its daily Submission allowance today."
            self._send_api_error(400, message)
            return
        submissions.insert(0, {"ref": len(submissions) + 1, "description": request["submissionDescription"]})
        self._send_json({"message": "Successfully submitted", "ref": len(submissions)})

    def _list_submissions(self, request):
        """List a submission as pending the first time, and as scored or rejected afterwards."""
        if self.server.uploads and self.server.poll_failures:
            failure = self.server.poll_failures.pop(0)
            if failure == "stall":
                self.server.stall_ended.wait()
            else:
                self._send_api_error(failure, "Try later")
            return
        self._send_json(self._build_page(request))
        result = {"status": "COMPLETE", "publicScore": "0.4321"}
        if self.server.rejection_message:
            result = {"status": "ERROR", "errorDescription": self.server.rejection_message}
        for submission in self.server.submissions:
            if "status" not in submission:
                submission.update(result)

    def _build_page(self, request):
        size = min(request["pageSize"], self.server.max_page_size)
        if not self.server.uses_page_tokens:
            start = (request["page"] - 1) * size
            return {"submissions": self.server.submissions[start : start + size]}
        start = int(request.get("pageToken") or 0)
        token = str(start + size) if start + size < len(self.server.submissions) else ""
        return {"submissions": self.server.submissions[start : start + size], "nextPageToken": token}

    def _read_body(self):
        return self.rfile.read(int(self.headers["Content-Length"]))

    def _send_api_error(self, status, message):
        self._send_json({"error": {"code": status, "message": message}}, status)

    def _send_json(self, value, status=200):
        self._send_bytes(status, json.dumps(value).encode(), {"Content-Type": "application/json"})

    def _send_bytes(self, status, body, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)
