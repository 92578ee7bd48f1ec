import { type Browser, chromium } from 'playwright-core';
import { findOnPath, isProgram } from '../../src/process/paths.ts';

const EXECUTABLE_NAMES = ['chromium', 'chromium-browser', 'google-chrome', 'google-chrome-stable'];
const MACOS_CHROME_PATH = '/Applications/Google Chrome.app/Contents/MacOS/Google Chrome';

export function launchChromium(): Promise<Browser> {
  const configuredPath = process.env.CHROMIUM;
  const executablePath = (
    configuredPath ? [configuredPath] : [...EXECUTABLE_NAMES.map(findOnPath), MACOS_CHROME_PATH]
  ).find((path) => path && isProgram(path));
  if (!executablePath) {
    throw new Error(
      `${configuredPath ? `CHROMIUM is ${configuredPath}, which is not a program` : 'Chromium is not on PATH'}. ` +
        'Install it (apt install chromium, or brew install --cask google-chrome), or set CHROMIUM to its path.',
    );
  }
  return chromium.launch({ executablePath, args: ['--disable-gpu', '--disable-quic'] });
}
