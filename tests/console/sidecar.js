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
  INSERT INTO notes VALUES (1, 'null', NULL, 7), (2, '<i>hot', '', 0);
  CREATE VIEW sold_out AS SELECT id, name FROM goods WHERE stock = 0;`;

/** @param {"sqlite" | "postgres" | "mysql"} engine */
export function shop(engine) {
  return readFileSync(join(ROOT, `migrations/${engine}/0001_shop.sql`), "utf8");
}

export class Sidecar {
  #folder = mkdtempSync(join(tmpdir(), "seawall-console-"));
  #config = join(this.#folder, "seawall.toml");
  /** @type {import("node:child_process").ChildProcess | undefined} */
  #process;
  reads = "127.0.0.1:0";
  admin = "127.0.0.1:0";

  /**
   * @param {string} settings Dotted top-level lines of TOML.
   * @param {string} [url] A server's database that has the shop. Without it, a new SQLite file is served.
   */
  constructor(settings = "", url = undefined) {
    const lines = [settings, `database.url = "${url ?? "sqlite://shop.db"}"`, 'tables.goods.warm = "none"'];
    if (!url) {
      this.sql(shop("sqlite") + TABLES);
      lines.push("tables.notes = {}", 'tables.sold_out = { key = ["id"], warm = "none", filter = "off" }');
    }
    writeFileSync(this.#config, lines.join("\n"));
    execFileSync(BINARY, ["feed", "install", "--config", this.#config], { ...this.#options(), stdio: "pipe" });
  }

  /** @param {string} statements For the SQLite file. */
  sql(statements) {
    execFileSync("sqlite3", ["-cmd", ".timeout 5000", join(this.#folder, "shop.db")], { input: statements });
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

  /** @param {NodeJS.Signals} signal SIGTERM lets it write its snapshot. */
  async kill(signal = "SIGKILL") {
    if (this.#process?.kill(signal)) await once(this.#process, "exit");
  }

  async remove() {
    await this.kill();
    rmSync(this.#folder, { recursive: true });
  }

  /**
   * @param {string} path
   * @param {Record<string, string>} [headers]
   */
  async read(path, headers) {
    const response = await fetch(`http://${this.reads}/v1/${path}`, { headers });
    await response.arrayBuffer();
    return response;
  }

  /** @returns {Promise<import("../../src/serve/admin/console/types.js").Status>} */
  async status() {
    return (await fetch(`http://${this.admin}/admin/status`)).json();
  }
}
