// Usage: node server.js legacy|draft-6|draft-7|draft-8
// Serves 40 requests per 2 s on a free loopback port, and prints its URL.
import express from "express";
import { rateLimit } from "express-rate-limit";

const mode = process.argv[2];
const legacy = mode === "legacy";

const app = express();
app.use(rateLimit({ windowMs: 2000, limit: 40, legacyHeaders: legacy, standardHeaders: !legacy && mode }));
app.get("/", (_, res) => res.send("ok\n"));

const server = app.listen(0, "127.0.0.1", () => console.log(`http://127.0.0.1:${server.address().port}`));
