# Every call into Windows that the scripts make. It holds no decisions, so that tests can replace it.
# Registry keys are relative to HKEY_LOCAL_MACHINE.

if (-not [Environment]::Is64BitProcess) { throw 'Run this from a 64-bit PowerShell.' }

function Test-Elevated {
    $user = [Security.Principal.WindowsPrincipal] [Security.Principal.WindowsIdentity]::GetCurrent()
    $user.IsInRole([Security.Principal.WindowsBuiltInRole]::Administrator)
}

function Get-WindowsBuild {
    [Environment]::OSVersion.Version.Build
}

# The options of the running boot. bcdedit shows those of the next one, and in the user's language.
function Get-BootOptions {
    Get-ItemPropertyValue 'HKLM:\SYSTEM\CurrentControlSet\Control' SystemStartOptions
}

function Get-Clock {
    Get-Date
}

function Wait-Moment {
    Start-Sleep -Seconds 1
}

function Get-Device {
    Get-CimInstance Win32_PnPEntity | ForEach-Object {
        [pscustomobject] @{
            InstanceId = $_.PNPDeviceID
            Name       = $_.Name
            Service    = $_.Service
            Problem    = [int] $_.ConfigManagerErrorCode
        }
    }
}

function Get-DeviceInf([string] $InstanceId) {
    Get-PnpDeviceProperty -InstanceId $InstanceId -KeyName DEVPKEY_Device_DriverInfPath |
        Select-Object -ExpandProperty Data -ErrorAction Ignore
}

function Get-DeviceChild([string] $InstanceId) {
    Get-PnpDeviceProperty -InstanceId $InstanceId -KeyName DEVPKEY_Device_Children |
        Select-Object -ExpandProperty Data -ErrorAction Ignore
}

# Status is text in the user's language, and MediaConnectState is not.
function Get-NetworkAdapter {
    Get-NetAdapter -IncludeHidden | ForEach-Object {
        [pscustomobject] @{ InstanceId = $_.PnPDeviceID; Name = $_.Name; Connected = $_.MediaConnectState -eq 1 }
    }
}

# The adapters on which this project's driver answers, or none if it is absent or too old to.
function Get-DriverStatus([string] $Mlx4Ctl) {
    # Under 'Stop', PowerShell 5.1 takes a redirected line of standard error for a failure.
    $ErrorActionPreference = 'Continue'
    $json = & $Mlx4Ctl status --json 2>$null | Out-String
    if (-not $LASTEXITCODE) { (ConvertFrom-Json $json).adapters }
}

function Test-SystemFile([string] $Path) {
    Test-Path -LiteralPath "$env:SystemRoot\$Path"
}

function Get-PublishedInf {
    Get-ChildItem -LiteralPath "$env:SystemRoot\INF" -Filter 'oem*.inf'
}

function Invoke-PnpUtil {
    & "$env:SystemRoot\System32\pnputil.exe" @args | Out-Host
    $LASTEXITCODE
}

# Installs a driver whatever its rank, which pnputil cannot, and says whether Windows must restart.
function Set-DeviceDriver([string] $HardwareId, [string] $Inf) {
    Add-Type -Namespace Mlx4 -Name NewDev -MemberDefinition @'
[DllImport("newdev.dll", CharSet = CharSet.Unicode, SetLastError = true)]
static extern bool UpdateDriverForPlugAndPlayDevices(
    IntPtr window, string id, string inf, uint flags, out bool restart);

public static bool Force(string id, string inf) {
    const uint INSTALLFLAG_FORCE = 1;
    bool restart;
    if (!UpdateDriverForPlugAndPlayDevices(IntPtr.Zero, id, inf, INSTALLFLAG_FORCE, out restart))
        throw new System.ComponentModel.Win32Exception();
    return restart;
}
'@
    [Mlx4.NewDev]::Force($HardwareId, $Inf)
}

function Get-Certificate([string] $Store) {
    Get-ChildItem "Cert:\LocalMachine\$Store"
}

function Add-Certificate([string] $Store, [string] $File) {
    & "$env:SystemRoot\System32\certutil.exe" -f -addstore $Store $File | Out-Null
    if ($LASTEXITCODE) { throw "certutil could not add $File to $Store`: status $LASTEXITCODE." }
}

function Remove-Certificate([string] $Store, [string] $Thumbprint) {
    Remove-Item "Cert:\LocalMachine\$Store\$Thumbprint"
}

function Get-RegistryValue([string] $Key) {
    $opened = [Microsoft.Win32.Registry]::LocalMachine.OpenSubKey($Key)
    if (-not $opened) { return }
    foreach ($name in $opened.GetValueNames()) {
        [pscustomobject] @{
            Name = $name
            Kind = [string] $opened.GetValueKind($name)
            Data = $opened.GetValue($name, $null, 'DoNotExpandEnvironmentNames')
        }
    }
    $opened.Close()
}

function Set-RegistryValue([string] $Key, $Value) {
    # Arrays come back from the journal's JSON without their element type.
    $data = $Value.Data
    if ($Value.Kind -eq 'Binary') { $data = [byte[]] $data }
    if ($Value.Kind -eq 'MultiString') { $data = [string[]] $data }
    [Microsoft.Win32.Registry]::SetValue("HKEY_LOCAL_MACHINE\$Key", $Value.Name, $data, $Value.Kind)
}

function Remove-RegistryKey([string] $Key) {
    [Microsoft.Win32.Registry]::LocalMachine.DeleteSubKeyTree($Key, $false)
}
