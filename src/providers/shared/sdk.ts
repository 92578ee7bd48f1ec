import { getErrorMessage, InputError } from '../../model/errors.ts';

/**
 * Loads the SDKs that a provider needs. They are optional peer dependencies, so that the install stays small.
 *
 * @example const ec2 = await loadSdk('aws', ['@aws-sdk/client-ec2'], () => import('@aws-sdk/client-ec2'));
 */
export async function loadSdk<T>(provider: string, packages: readonly string[], load: () => Promise<T>): Promise<T> {
  try {
    return await load();
  } catch (error) {
    const isModuleMissing = (error as NodeJS.ErrnoException).code?.endsWith('MODULE_NOT_FOUND');
    if (!isModuleMissing || !packages.some((name) => getErrorMessage(error).includes(`'${name}'`))) throw error;
    throw new InputError(
      `The ${provider} provider requires its cloud SDK. Install it next to noderoll (with -g if noderoll is global): ` +
        `npm install ${packages.join(' ')}`,
      'provider.type',
    );
  }
}
