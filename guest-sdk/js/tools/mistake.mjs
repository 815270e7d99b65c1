/** Something that the user can put right. Its message is all that is shown. */
export class Mistake extends Error {}

/**
 * Runs a command, showing a stack trace only for a bug of ours.
 *
 * @param {() => Promise<void>} command
 */
export async function main(command) {
  try {
    await command();
  } catch (error) {
    if (!(error instanceof Mistake)) throw error;
    console.error(`error: ${error.message}`);
    process.exitCode = 1;
  }
}
