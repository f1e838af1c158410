// A real sidecar on free ports, serving the demo shop and two awkward tables.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";

const ROOT = fileURLToPath(new URL("../..", import.meta.url));
const BINARY = resolve(process.env.SEAWALL ?? join(ROOT, "target/debug/seawall"));

export const MARKUP = `<img src="/x" onerror="document.title='run'"><b>bold</b>`;

const TABLES = `
  CREATE TABLE notes (owner INTEGER, slug TEXT, body TEXT, views INTEGER, PRIMARY KEY (owner, slug));
  INSERT INTO notes VALUES (9007199254740993, 'a/b %?#', '${MARKUP.replaceAll("'", "''")}', 9223372036854775807);
  CREATE VIEW sold_out AS SELECT id, name FROM goods WHERE stock = 0;`;

export class Sidecar {
  #folder = mkdtempSync(join(tmpdir(), "seawall-console-"));
  #config = join(this.#folder, "seawall.toml");
  /** @type {import("node:child_process").ChildProcess | undefined} */
  #process;
  reads = "127.0.0.1:0";
  admin = "127.0.0.1:0";

  /** @param {string} settings Dotted top-level lines of TOML. */
  constructor(settings = "") {
    const shop = readFileSync(join(ROOT, "migrations/sqlite/0001_shop.sql"), "utf8");
    execFileSync("sqlite3", [join(this.#folder, "shop.db")], { input: shop + TABLES });
    writeFileSync(
      this.#config,
      `${settings}
      database.url = "sqlite://shop.db"
      tables.goods.warm = "none"
      tables.notes = {}
      tables.sold_out = { key = ["id"], warm = "none", filter = "off" }`,
    );
    execFileSync(BINARY, ["feed", "install", "--config", this.#config], { ...this.#options(), stdio: "pipe" });
  }

  /** With no variables, so that none can point it at another database. */
  #options() {
    return { cwd: this.#folder, env: {} };
  }

  /** A second start takes the ports of the first. */
  async start() {
    const places = ["--listen", this.reads, "--admin-listen", this.admin];
    const child = spawn(BINARY, ["serve", "--log-format", "json", "--config", this.#config, ...places], this.#options());
    this.#process = child;
    const log = [];
    for await (const line of createInterface(child.stderr)) {
      log.push(line);
      const event = line.startsWith("{") ? JSON.parse(line) : {};
      const { message, reads, admin } = event.fields ?? event;
      if (message === "listening") Object.assign(this, { reads, admin });
      if (message === "ready") return void child.stderr.resume();
    }
    throw new Error(`the sidecar didn't start:\n${log.join("\n")}`);
  }

  async kill() {
    if (this.#process?.kill("SIGKILL")) await once(this.#process, "exit");
  }

  async remove() {
    await this.kill();
    rmSync(this.#folder, { recursive: true });
  }

  /** @param {string} path */
  async read(path) {
    const response = await fetch(`http://${this.reads}/v1/${path}`);
    await response.arrayBuffer();
    return response;
  }

  /** @returns {Promise<import("../../src/serve/admin/console/types.js").Status>} */
  async status() {
    return (await fetch(`http://${this.admin}/admin/status`)).json();
  }
}
